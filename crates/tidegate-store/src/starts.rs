//! A turn's starts are one row, which lives until the last of them ends. A row for each attempt
//! would cost a third of the drain rate.

use std::sync::Arc;

use hashbrown::HashMap;

use tidegate_core::{Fact, Grant, Token};

use crate::StoreError;

use crate::packed::{pack, unpack};

pub(crate) fn encode(starts: &[(Token, &Arc<Grant>)]) -> Vec<u8> {
    let (mut groups, mut places) = (Vec::<(Arc<Grant>, Vec<Token>)>::new(), HashMap::new());
    for (token, grant) in starts {
        let place = *places.entry(Arc::as_ptr(grant)).or_insert_with(|| {
            groups.push((Arc::clone(grant), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(*token);
    }
    pack(&groups)
}

pub(crate) fn decode(bytes: &[u8]) -> Result<impl Iterator<Item = Fact> + use<>, StoreError> {
    let groups: Vec<(Arc<Grant>, Vec<Token>)> = unpack(bytes, "starts")?;
    Ok(groups.into_iter().flat_map(|(grant, tokens)| {
        tokens.into_iter().map(move |token| Fact::Started { token, grant: grant.clone() })
    }))
}
