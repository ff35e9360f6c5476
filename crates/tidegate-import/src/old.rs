//! A setting of an old system, as it was found.

use std::time::Duration;

use crate::output::Output;

/// Fits in any of Tidegate's limits, even with one added.
const LARGEST: i64 = i32::MAX as i64;

#[derive(Debug, Clone)]
pub(crate) struct Old {
    pub file: String,
    /// How remarks name it.
    pub label: String,
    /// In lower case.
    pub key: String,
    pub value: String,
}

impl Old {
    /// `owner` is empty if the file has only one thing with settings.
    pub fn new(file: &str, owner: &str, key: &str, value: &str) -> Self {
        let key = key.trim();
        let label = if owner.is_empty() { key.into() } else { format!("{owner}: {key}") };
        Self { file: file.into(), label, key: key.to_lowercase(), value: value.trim().into() }
    }

    pub fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    /// Remarks on a value that isn't a whole number from `least` up.
    pub fn number(&self, least: i64, output: &mut Output) -> Option<i64> {
        let number = self.value.parse().ok().filter(|number| (least..=LARGEST).contains(number));
        if number.is_none() {
            let value = &self.value;
            output.needs_person(
                self,
                format!("left out: {value:?} is not a whole number from {least} to {LARGEST}"),
            );
        }
        number
    }
}

pub(crate) fn milliseconds(count: i64) -> String {
    tidegate_defs::spell_duration(Duration::from_millis(count.unsigned_abs())).to_string()
}

pub(crate) fn seconds(count: i64) -> String {
    milliseconds(count * 1000)
}
