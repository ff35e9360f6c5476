//! Keeping a bounded part of what a job writes.

use std::collections::VecDeque;

use tidegate_core::CUT_MARK;
use tidegate_defs::Json;

/// How much of an output that isn't JSON is kept as text.
const TEXT_BYTES: usize = 64 << 10;

/// The last bytes of a stream.
pub(super) struct Tail {
    bytes: VecDeque<u8>,
    limit: usize,
    written: u64,
}

impl Tail {
    pub(super) fn new(limit: usize) -> Self {
        Self { bytes: VecDeque::new(), limit, written: 0 }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.written += bytes.len() as u64;
        let bytes = &bytes[bytes.len().saturating_sub(self.limit)..];
        self.bytes.drain(..(self.bytes.len() + bytes.len()).saturating_sub(self.limit));
        self.bytes.extend(bytes);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Takes what it holds, with the offset of that in the stream.
    pub(super) fn take(&mut self) -> (u64, Vec<u8>) {
        (self.written - self.bytes.len() as u64, std::mem::take(&mut self.bytes).into())
    }

    /// The whole stream if it is JSON; otherwise its end, as a string. With whether that is only a part.
    pub(super) fn into_json(mut self, has_broken_off: bool) -> (Option<Json>, bool) {
        let (offset, bytes) = self.take();
        let whole =
            str::from_utf8(&bytes).ok().filter(|_| offset == 0).and_then(|text| Json::parse(text).ok());
        if whole.is_some() {
            return (whole, false);
        }
        let is_cut = has_broken_off || offset > 0 || bytes.len() > TEXT_BYTES;
        let mark = if is_cut { CUT_MARK } else { "" };
        let end = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(TEXT_BYTES - mark.len())..]);
        let text = [mark, end.trim_end_matches(['\r', '\n'])].concat();
        (Json::from_value(&text).ok().filter(|_| !text.is_empty()), is_cut)
    }
}
