//! The changes of one update, between a subscription and its socket.

use std::sync::Arc;

use bytes::Bytes;
use keyfold_runtime::{Budget, Reservation, Share};
use keyfold_table::{Changes, Error, ErrorKind, Result, reclaim_memory};

use crate::protocol::PART_LEN;

/// Fewer bytes than this are copied into a connection's own buffer, and counted there.
const WORTH_COUNTING: usize = 2 << 10;

#[derive(Default)]
pub(crate) struct Unsent {
    changes: Changes,
    /// Set if they were made for this subscriber alone, as a snapshot's are.
    memory: Option<Arc<Reservation>>,
}

impl Unsent {
    /// Fails if the changes are large and the budget has no room. Where that will pass, the error is one after which
    /// a client resumes.
    #[inline]
    pub(crate) fn new(changes: Changes, budget: &Budget) -> Result<Self> {
        let len = changes.as_bytes().len();
        if len < WORTH_COUNTING || !changes.as_bytes().is_unique() {
            return Ok(Self { changes, memory: None });
        }
        let mut memory = budget.reservation(Share::Readers);
        if len <= 2 * PART_LEN {
            memory.resize(len);
        } else if let Err(refusal) = memory.try_resize(len, "the subscriber's next change") {
            reclaim_memory();
            // A large change comes with up to a part's worth of small ones, and would again after a resume.
            let mut rest = changes;
            let lens = std::iter::from_fn(|| Some(rest.split_front(PART_LEN).as_bytes().len()));
            let largest = lens.take_while(|&len| len > 0).max().unwrap_or(0);
            let never_fits = len > budget.limit(Share::Readers) && len - largest <= 2 * PART_LEN;
            return Err(Error::new(
                if never_fits { ErrorKind::Limit } else { ErrorKind::Unavailable },
                refusal,
            ));
        }
        Ok(Self { changes, memory: Some(memory.into()) })
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Takes off about a part's worth of changes.
    #[inline]
    pub(crate) fn next_changes(&mut self) -> Changes {
        let changes = self.changes.split_front(PART_LEN);
        self.memory.take_if(|_| self.changes.is_empty());
        changes
    }

    /// The same as bytes, which stay counted until they have been sent.
    #[inline]
    pub(crate) fn next_bytes(&mut self) -> Bytes {
        match self.memory.clone() {
            Some(memory) => Bytes::from_owner(Counted { changes: self.next_changes(), _memory: memory }),
            None => self.next_changes().into_bytes(),
        }
    }
}

struct Counted {
    changes: Changes,
    _memory: Arc<Reservation>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        self.changes.as_bytes()
    }
}
