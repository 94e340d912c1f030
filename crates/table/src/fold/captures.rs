//! Snapshots that readers want at given positions, which the fold takes as it passes them.

use std::sync::{Arc, OnceLock, Weak};

use keyfold_log::Position;

use crate::Snapshot;

/// It stays empty if no batch ends at the position, as when compaction has merged that batch with later ones.
pub(crate) type Capture = Arc<OnceLock<Snapshot>>;

#[derive(Default)]
pub(crate) struct Captures(Vec<(Position, Weak<OnceLock<Snapshot>>)>);

impl Captures {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, position: Position) -> Capture {
        let capture = Capture::default();
        self.0.push((position, Arc::downgrade(&capture)));
        capture
    }

    /// Fills the captures that want `snapshot`, and forgets those that it has reached or passed.
    pub(crate) fn offer(&mut self, snapshot: &Snapshot) {
        self.0.retain(|(wanted, capture)| {
            let Some(capture) = capture.upgrade() else { return false };
            let is_reached = snapshot.position().covers(wanted);
            if is_reached && wanted.covers(snapshot.position()) {
                capture.get_or_init(|| snapshot.clone());
            }
            !is_reached
        });
    }
}
