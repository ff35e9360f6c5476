//! Which jobs keep apart, and which nodes run what.

use std::time::Duration;

use crate::{Job, Name};

#[derive(Debug, Clone)]
pub struct Exclusion {
    pub jobs: Vec<Name>,
    /// Only runs with equal keys conflict.
    pub by_key: bool,
    pub(crate) table: toml::Table,
}

#[derive(Debug, Clone)]
pub struct Assignment {
    pub matcher: Matcher,
    /// Names or labels. Empty is every node.
    pub nodes: Vec<Name>,
    pub exclusive: bool,
    /// The first that is on wins. While none is, the assignment is closed.
    pub shifts: Vec<Workshift>,
    pub starvation_after: Option<Duration>,
    pub(crate) table: toml::Table,
}

/// `None` is always, and unlimited.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Workshift {
    pub during: Option<Name>,
    pub slots: Option<u32>,
    pub awaiting: Option<u32>,
}

/// A list matches when any of its names does.
#[derive(Debug, Clone)]
pub enum Matcher {
    Jobs(Vec<Name>),
    Tags(Vec<Name>),
    Users(Vec<Name>),
    All(Vec<Matcher>),
    Any(Vec<Matcher>),
    Not(Box<Matcher>),
}

impl Matcher {
    /// `user` is absent for one that no matcher names.
    pub fn matches(&self, job: &Job, user: Option<&Name>) -> bool {
        match self {
            Self::Jobs(jobs) => jobs.contains(&job.name),
            Self::Tags(tags) => tags.iter().any(|tag| job.tags.contains(tag)),
            Self::Users(users) => user.is_some_and(|user| users.contains(user)),
            Self::All(each) => each.iter().all(|matcher| matcher.matches(job, user)),
            Self::Any(each) => each.iter().any(|matcher| matcher.matches(job, user)),
            Self::Not(matcher) => !matcher.matches(job, user),
        }
    }

    pub fn users(&self) -> Vec<&Name> {
        match self {
            Self::Jobs(_) | Self::Tags(_) => Vec::new(),
            Self::Users(users) => users.iter().collect(),
            Self::All(each) | Self::Any(each) => each.iter().flat_map(Self::users).collect(),
            Self::Not(matcher) => matcher.users(),
        }
    }
}
