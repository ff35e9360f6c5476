//! A place in a distributed trace, as W3C Trace Context writes it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Trace {
    pub id: u128,
    pub span: u64,
    pub flags: u8,
}

impl Trace {
    pub fn is_sampled(&self) -> bool {
        self.flags & 1 == 1
    }
}

impl FromStr for Trace {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let mut parts = text.trim().split('-');
            let mut hex = |length| {
                let part = parts.next().filter(|part| {
                    part.len() == length && part.bytes().all(|each| each.is_ascii_hexdigit())
                })?;
                u128::from_str_radix(part, 16).ok()
            };
            let (version, id, span, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)? as u8);
            // A later version may add fields.
            let is_whole = version > 0 || parts.next().is_none();
            (version < 255 && id > 0 && span > 0 && is_whole).then_some(Self { id, span, flags })
        };
        read().ok_or("a traceparent is like 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01")
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "00-{:032x}-{:016x}-{:02x}", self.id, self.span, self.flags)
    }
}

impl From<Trace> for String {
    fn from(trace: Trace) -> Self {
        trace.to_string()
    }
}

impl TryFrom<String> for Trace {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
