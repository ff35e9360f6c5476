//! Containers shaped to hold millions of runs in little memory, and to iterate in the same order
//! for the same history.

mod keys;
mod line;
mod paged;
mod table;
mod timers;

pub(crate) use keys::Keys;
pub(crate) use line::{Line, Position};
pub(crate) use paged::Paged;
pub(crate) use table::Table;
pub(crate) use timers::Timers;
