//! Which stretches of ids may have a key. An index of keys would halve the drain rate, so each
//! segment has a Bloom filter instead, in which a key touches one word. All of this is stored.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::sql::{Result, Snapshot};
use crate::tally::each_unfolded;

pub(crate) const SEGMENT: u64 = 1024;
/// 24 bits a run, which is wrong about once in 500 segments.
const WORDS: u64 = 384;
/// How many filters one step of a search reads.
const SEGMENTS_PER_STEP: u64 = 16_384;

pub(crate) fn hash(key: &str) -> u64 {
    let mixed = key
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 16
}

/// The offset of its word, and its bits there.
fn place(hash: u64) -> (usize, [u8; 8]) {
    let bits = (0..6).fold(0u64, |bits, each| bits | 1 << (hash >> (6 * each) & 63));
    ((((hash >> 36 & 0xfff) * WORDS) >> 12) as usize * 8, bits.to_le_bytes())
}

pub(crate) fn empty() -> Vec<u8> {
    vec![0; WORDS as usize * 8]
}

pub(crate) fn insert(filter: &mut [u8], hash: u64) {
    let (offset, bits) = place(hash);
    filter[offset..].iter_mut().zip(bits).for_each(|(byte, bits)| *byte |= bits);
}

/// Also the last segment that was reached, if more may follow. Counting the stored ones passes over
/// the gap that a failover leaves in the ids.
pub(crate) fn candidates(
    snapshot: &dyn Snapshot,
    key: &str,
    ids: &RangeInclusive<u64>,
    newest_first: bool,
) -> Result<(BTreeSet<u64>, Option<u64>)> {
    let (hash, mut found) = (hash(key), BTreeSet::new());
    let (offset, bits) = place(hash);
    let sql = format!(
        "SELECT segment, substr(bits, {}, 8) FROM @key_filters WHERE segment BETWEEN $1 AND $2
        ORDER BY segment {} LIMIT {SEGMENTS_PER_STEP}",
        offset + 1,
        if newest_first { "DESC" } else { "ASC" }
    );
    let (first, last, mut count, mut latest) = (ids.start() / SEGMENT, ids.end() / SEGMENT, 0, 0);
    snapshot.each(&sql, &[first.into(), last.into()], &mut |row| {
        (count, latest) = (count + 1, row.number::<u64>(0)?);
        let has_them = row.bytes(1)?.iter().zip(bits).all(|(byte, bits)| byte & bits == bits);
        found.extend(has_them.then_some(latest));
        Ok(())
    })?;
    let reached = (count == SEGMENTS_PER_STEP).then_some(latest);
    let segments =
        if newest_first { reached.unwrap_or(first)..=last } else { first..=reached.unwrap_or(last) };
    each_unfolded(snapshot, |tally| {
        let with_it = tally
            .keys
            .iter()
            .filter(|(segment, hashes)| segments.contains(segment) && hashes.contains(&hash));
        found.extend(with_it.map(|(segment, _)| *segment));
    })?;
    Ok((found, reached))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_filter_admits_its_keys_and_few_others() {
        let mut filter = empty();
        (0..SEGMENT).for_each(|n| insert(&mut filter, hash(&format!("customer-{n}"))));
        let admits = |n: &u64| {
            let (offset, bits) = place(hash(&format!("customer-{n}")));
            filter[offset..].iter().zip(bits).all(|(byte, bits)| byte & bits == bits)
        };
        assert!((0..SEGMENT).all(|n| admits(&n)));
        assert!((SEGMENT..100_000).filter(admits).count() < 300);
    }
}
