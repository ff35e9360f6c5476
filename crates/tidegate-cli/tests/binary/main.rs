//! Tests through the built binary, grouped by what a user does.

mod access;
mod breakers;
mod cluster;
mod commands;
mod crashes;
mod definitions;
mod docs;
mod events;
mod http_jobs;
mod load_guards;
mod operating;
mod policies;
mod proxying;
mod schedules;
mod shutdown;
mod slots;
mod stopping;
mod storage;
mod submitting;
mod support;
mod workers;
