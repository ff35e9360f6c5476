//! The form of the values that are stored as bytes.

use serde::{Deserialize, Serialize};

use crate::StoreError;
use crate::sql::Result;

/// postcard is positional, so a change to a type that is packed needs a new variant.
#[derive(Serialize, Deserialize)]
enum Stored<T> {
    V1(T),
}

pub(crate) fn pack(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(&Stored::V1(value), Vec::with_capacity(128)).expect("it is plain data")
}

pub(crate) fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8], what: &str) -> Result<T> {
    let stored =
        postcard::from_bytes(bytes).map_err(|error| StoreError::Unreadable(format!("{what}: {error}")));
    stored.map(|Stored::V1(value)| value)
}
