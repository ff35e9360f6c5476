//! Tests through the built binary, grouped by what a user does.

mod access;
mod cluster;
mod commands;
mod crashes;
mod definitions;
mod docs;
mod http_jobs;
mod operating;
mod schedules;
mod shutdown;
mod storage;
mod submitting;
mod support;
mod workers;
