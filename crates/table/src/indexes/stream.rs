//! The steps that a read through an index is made of.
//!
//! ```text
//! Entries ──────────────┐
//! Entries ──► Resorted ─┼──► Fetched ──► (Fallback) ──► rows
//! Scanned ──► Resorted ─┘
//! ```

use crate::Result;

/// A step pauses after passing over this many items, so that its caller can be cancelled or do other work.
pub(super) const ITEMS_BETWEEN_PAUSES: u32 = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Advance {
    Found,
    /// Nothing was found yet. It can be called again at once.
    Paused,
    Ended,
}

/// Lends the keys of rows, one at a time.
pub(super) trait Keys: Send {
    fn advance(&mut self) -> Result<Advance>;

    /// The key that was last found.
    fn key(&self) -> &[u8];
}

/// Keys that each have a *position*: the sortable values of some fields, and then the key.
pub(super) trait Positions: Keys {
    fn position(&self) -> &[u8];
}
