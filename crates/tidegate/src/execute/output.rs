//! Keeping a bounded part of what a job writes.

use std::collections::VecDeque;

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

    pub(super) fn is_whole(&self) -> bool {
        self.written == self.bytes.len() as u64
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Takes what it holds, with the offset of that in the stream.
    pub(super) fn take(&mut self) -> (u64, Vec<u8>) {
        (self.written - self.bytes.len() as u64, std::mem::take(&mut self.bytes).into())
    }

    /// The whole stream if it is JSON; otherwise its end, as a string.
    pub(super) fn into_json(mut self) -> Option<Json> {
        let (offset, bytes) = self.take();
        let whole =
            str::from_utf8(&bytes).ok().filter(|_| offset == 0).and_then(|text| Json::parse(text).ok());
        whole.or_else(|| {
            let text = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(TEXT_BYTES)..]);
            Json::from_value(Some(text.trim_end_matches(['\r', '\n'])).filter(|text| !text.is_empty())?).ok()
        })
    }
}
