//! What users write: definitions in TOML, and the values inside them.
//!
//! | Module | Job |
//! |---|---|
//! | `files`, `parse`, `diagnostic` | Read files, and report every mistake with its place and fix |
//! | `definitions` | A checked set of jobs, gates, routes and sources; merging and comparing sets |
//! | `job`, `command`, `request`, `route`, `source`, `event`, `schedule`, `settings` | What a definition holds |
//! | `connection`, `sql`, `publish`, `transfer` | Pooled servers, and the work that is done on them |
//! | `limits`, `rate`, `layer`, `policy` | Gate keys, and the layers that they are set in |
//! | `template`, `address`, `body`, `hosts` | Fill a value from a run's input, keeping it data |
//! | `cron`, `recurrence`, `times`, `zone` | When something fires, through a zone's clock changes |
//! | `calendar`, `ics` | Sets of periods |
//! | `placement`, `steps`, `deadlock` | Exclusions, assignments and graphs of jobs, and circles among them |
//! | `json`, `name`, `secret`, `time` | Small values that all of Tidegate shares |

mod address;
mod body;
mod calendar;
mod command;
mod connection;
mod cron;
mod deadlock;
mod definitions;
mod diagnostic;
mod event;
mod files;
mod hosts;
mod ics;
mod job;
mod json;
mod layer;
mod limits;
mod name;
mod parse;
mod placement;
mod policy;
mod publish;
mod rate;
mod recurrence;
mod request;
mod route;
mod schedule;
mod secret;
mod settings;
mod source;
mod sql;
mod steps;
mod template;
mod time;
mod times;
mod transfer;
mod zone;

pub use address::Address;
pub use calendar::{Calendar, Calendars, Period};
pub use command::{Command, ExitCodes};
pub use connection::{Connection, Locator, PoolDefaults, PoolKeys, Protocol, Tls};
pub use cron::{Cron, Dialect};
pub use definitions::{Change, ChangeKind, Definitions, Gate};
pub use diagnostic::{Diagnostic, Diagnostics, Mistake};
pub use event::{EventFilter, EventKind};
pub use files::{ReadError, SourceFile, Sources, decode};
pub use hosts::{Reach, is_public};
pub use jiff::tz::TimeZone;
pub use job::{
    Backoff, Job, Kind, MAX_KEY_BYTES, MAX_PRIORITY, OnTimeout, Placed, Terms, USUAL_PRIORITY, Work,
};
pub use json::{Json, JsonError, MAX_DEPTH, MAX_JSON_BYTES};
pub use layer::{Layer, Setting, Shift, Stack};
pub use limits::{Breaker, Limits, OnFailure, ReopenAt};
pub use name::{Key, Name, Target, TargetKind, check_name, nearest};
pub use parse::Checked;
pub use placement::{Assignment, Exclusion, Matcher, Workshift};
pub use policy::Policy;
pub use publish::{Destination, Message, Publish};
pub use rate::Rate;
pub use recurrence::Recurrence;
pub use request::Request;
pub use route::{Fallback, Proxy, Route};
pub use schedule::{Missed, NamedSchedule, Overlap, Schedule};
pub use secret::{Secret, SecretPlace, Text};
pub use settings::{Retention, Settings};
pub use source::{After, Directory, Feed, Format, Source};
pub use sql::{Param, Sql};
pub use steps::{Step, Steps, When};
pub use strum::VariantNames;
pub use template::{Context, FillError, Template};
pub use time::{Time, parse_duration, show_duration, spell_duration};
pub use times::Times;
pub use transfer::Transfer;
pub use zone::{Moment, show_in, zone};

/// A JSON Schema (draft 7) of a definitions file, for editors.
///
/// It checks keys and the shapes of values. What depends on other keys or definitions is left to the parser.
pub const SCHEMA: &str = include_str!("schema.json");
