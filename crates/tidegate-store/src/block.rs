//! The standings of 256 consecutive ids, which are one row.

use std::ops::Range;

use tidegate_core::RunId;
use tidegate_defs::Time;

use crate::StoreError;
use crate::packed::{pack, unpack};
use crate::sql::Result;
use crate::standing::{Change, Standing};

pub(crate) const BLOCK: u64 = 256;

/// Two bits of a block's filter of the jobs that it has. They are stored, so this can never change.
pub(crate) fn job_bits(job: &str) -> i64 {
    let hash = job
        .bytes()
        .fold(0u64, |hash, byte| (hash.rotate_left(5) ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    1 << (hash >> 58) | 1 << (hash >> 52 & 63)
}

/// Standings stay encoded until they are asked for, since a fold may change only one.
pub(crate) struct Block {
    first: u64,
    /// For each id, where its standing is in `bytes`, which is nowhere if there is no such run.
    slots: Vec<Slot>,
    bytes: Vec<u8>,
}

#[derive(Clone, Default, PartialEq)]
struct Slot {
    is_open: bool,
    place: Range<u32>,
}

/// How many ids in a row share it, whether it is open, and a standing.
type Stretch<'a> = (u16, bool, Raw<'a>);

/// serde takes a bare slice a byte at a time.
#[derive(serde::Deserialize)]
struct Raw<'a>(&'a [u8]);

impl serde::Serialize for Raw<'_> {
    fn serialize<S: serde::Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        out.serialize_bytes(self.0)
    }
}

impl Block {
    pub(crate) fn empty(number: u64) -> Self {
        Self { first: number * BLOCK, slots: vec![Slot::default(); BLOCK as usize], bytes: Vec::new() }
    }

    pub(crate) fn decode(number: u64, body: &[u8]) -> Result<Self> {
        let (mut slots, mut bytes) = (Vec::with_capacity(BLOCK as usize), Vec::with_capacity(body.len()));
        for (count, is_open, Raw(standing)) in unpack::<Vec<Stretch>>(body, "a block")? {
            let start = bytes.len() as u32;
            bytes.extend(standing);
            slots.extend(std::iter::repeat_n(
                Slot { is_open, place: start..bytes.len() as u32 },
                count.into(),
            ));
        }
        slots.resize(BLOCK as usize, Slot::default());
        Ok(Self { first: number * BLOCK, slots, bytes })
    }

    /// Absent once it has no runs.
    pub(crate) fn encode(&self) -> Option<Vec<u8>> {
        let alike = self.slots.chunk_by(|left, right| left == right || self.raw(left) == self.raw(right));
        let stretches: Vec<Stretch> =
            alike.map(|slots| (slots.len() as u16, slots[0].is_open, Raw(self.raw(&slots[0])))).collect();
        stretches.iter().any(|(.., raw)| !raw.0.is_empty()).then(|| pack(&stretches))
    }

    fn raw(&self, slot: &Slot) -> &[u8] {
        &self.bytes[slot.place.start as usize..slot.place.end as usize]
    }

    fn read(&self, slot: &Slot) -> Result<Option<Standing>> {
        (!slot.place.is_empty()).then(|| unpack(self.raw(slot), "a run's standing")).transpose()
    }

    pub(crate) fn get(&self, run: RunId) -> Result<Option<Standing>> {
        self.read(&self.slots[(run.0 - self.first) as usize])
    }

    pub(crate) fn take(&mut self, change: &Change, at: Time) -> Result<()> {
        let (first, mut last) = ((change.first - self.first) as usize, None::<(Slot, Slot)>);
        for index in first..first + usize::from(change.count) {
            let before = self.slots.get(index).cloned();
            let before = before
                .ok_or_else(|| StoreError::Unreadable("a change that passes its block's end".into()))?;
            let after = match last.take() {
                Some((same, after)) if same == before => after,
                _ => {
                    let (mut standing, start) = (self.read(&before)?.unwrap_or_default(), self.bytes.len());
                    standing.take(&change.step, at);
                    self.bytes.extend(pack(&standing));
                    Slot { is_open: standing.is_open(), place: start as u32..self.bytes.len() as u32 }
                }
            };
            self.slots[index] = after.clone();
            last = Some((before, after));
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, run: RunId) {
        self.slots[(run.0 - self.first) as usize] = Slot::default();
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = RunId> {
        (self.first..).zip(&self.slots).filter(|(_, slot)| slot.is_open).map(|(id, _)| RunId(id))
    }

    /// In the order of their ids.
    pub(crate) fn standings(&self) -> Result<Vec<(Range<u64>, Standing)>> {
        let (mut next, mut all) = (self.first, Vec::new());
        for slots in self.slots.chunk_by(PartialEq::eq) {
            let ids = next..next + slots.len() as u64;
            next = ids.end;
            all.extend(self.read(&slots[0])?.map(|standing| (ids, standing)));
        }
        Ok(all)
    }
}
