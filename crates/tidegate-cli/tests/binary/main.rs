//! Tests through the built binary, grouped by what a user does.

mod access;
mod breakers;
mod calendars;
mod callbacks;
mod cluster;
mod commands;
mod connections;
mod crashes;
mod definitions;
mod docs;
mod events;
mod http_jobs;
mod load_guards;
mod operating;
mod placement;
mod policies;
mod proxying;
mod schedules;
mod shutdown;
mod slots;
mod steps;
mod stopping;
mod storage;
mod submitting;
mod support;
mod workers;
