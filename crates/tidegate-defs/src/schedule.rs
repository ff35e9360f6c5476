//! When a job runs by itself.

use crate::{Cron, Json};

#[derive(Debug, Clone)]
pub struct Schedule {
    /// Names the schedule's stored cursor within its job. It changes only when the times do.
    pub id: String,
    pub cron: Cron,
    pub input: Json,
    pub missed: Missed,
    pub overlap: Overlap,
}

/// What becomes of ticks that could not be submitted on time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Missed {
    #[default]
    Latest,
    All,
    Skip,
}

/// What a tick does while a run of its job is unfinished.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Overlap {
    #[default]
    Wait,
    Skip,
    Allow,
}
