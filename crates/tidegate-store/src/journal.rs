//! A turn's facts as one entry, for the other nodes to follow.

use std::borrow::Cow;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tidegate_core::{Fact, Grant, Token};

/// postcard is positional, so a change to `Fact` needs a new variant here. A node that meets one
/// that it doesn't know loads the tables instead.
#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    V1 { grants: Vec<Arc<Grant>>, items: Vec<Item<'a>> },
}

#[derive(Serialize, Deserialize)]
enum Item<'a> {
    /// With the place of its grant, which many share.
    Started(Token, usize),
    Other(Cow<'a, Fact>),
}

pub(crate) fn encode(facts: &[Fact]) -> Vec<u8> {
    let (mut grants, mut places) = (Vec::new(), HashMap::new());
    let item = |fact| match fact {
        &Fact::Started { token, ref grant } => Item::Started(
            token,
            *places.entry(Arc::as_ptr(grant)).or_insert_with(|| {
                grants.push(grant.clone());
                grants.len() - 1
            }),
        ),
        other => Item::Other(Cow::Borrowed(other)),
    };
    let items = facts.iter().map(item).collect();
    postcard::to_stdvec(&Stored::V1 { grants, items }).expect("facts are plain data")
}

pub(crate) fn decode(bytes: &[u8]) -> Option<Vec<Fact>> {
    let Stored::V1 { grants, items } = postcard::from_bytes(bytes).ok()?;
    let fact = |item| match item {
        Item::Started(token, place) => Some(Fact::Started { token, grant: grants.get(place).cloned()? }),
        Item::Other(fact) => Some(Cow::into_owned(fact)),
    };
    items.into_iter().map(fact).collect()
}
