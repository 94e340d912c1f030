//! The fast way through a batch that is larger than memory, such as the first read of a topic.
//!
//! Nobody reads the layers inside a batch, so its writes need no memtable. They fill one buffer while a background
//! job sorts the other into a spill.

use std::sync::Arc;

use keyfold_index::{Run, WriteBuffer};
use keyfold_runtime::{Job, Share};

use crate::memtable::Memtable;
use crate::table_log::TableLog;
use crate::{Result, checkpoint};

/// A buffer, the spill that it was written to, and how many of the newest spills were merged into that.
type Written = (WriteBuffer, Result<(Run, usize)>);

/// Writes that are newer than all of a table's layers. An empty entry is a removal.
#[derive(Default)]
pub(crate) struct Load {
    pub(crate) filling: WriteBuffer,
    /// Older than `filling`.
    writing: Option<Job<Written>>,
    /// Older than `filling`, and holds writes only if they could not be spilled.
    spare: WriteBuffer,
    /// The most that `filling` held before, and the most that the other buffer has held.
    filling_room: usize,
    other_room: usize,
}

impl Load {
    /// Starts to spill what has been filled. The oldest `held` of `spills` must stay as they are.
    /// Returns false if spilling does not work, and the load must end.
    pub(crate) fn turn(&mut self, source: &Arc<TableLog>, spills: &mut Vec<Run>, held: usize) -> bool {
        self.collect(spills);
        if self.spare.bytes() > 0 {
            return false;
        }
        // An emptied buffer keeps its memory.
        if source.budget.is_exceeded(Share::Writes) {
            (self.spare, self.other_room) = (WriteBuffer::default(), 0);
        }
        (self.filling_room, self.other_room) = (self.other_room, self.filling_room.max(self.filling.bytes()));
        let mut buffer = std::mem::replace(&mut self.filling, std::mem::take(&mut self.spare));
        let (table, newest) = (Arc::clone(source), spills[..spills.len() - held].to_vec());
        self.writing = Some(source.background.spawn(move || {
            let spill = checkpoint::spill_buffer(&table, &mut buffer, &newest);
            (buffer, spill)
        }));
        true
    }

    /// The memory of both buffers.
    pub(crate) fn bytes(&self) -> usize {
        self.filling_room.max(self.filling.bytes()) + self.other_room
    }

    /// Leaves every write in `spills` or in `memtable`.
    pub(crate) fn end(mut self, spills: &mut Vec<Run>, memtable: &mut Memtable) {
        self.collect(spills);
        for (key, entry) in self.spare.sorted().chain(self.filling.sorted()) {
            let written =
                if entry.is_empty() { memtable.mark_removed(key) } else { memtable.put(key, &[entry]) };
            written.expect("the fold and the buffer have checked the lengths");
        }
    }

    fn collect(&mut self, spills: &mut Vec<Run>) {
        let Some(job) = self.writing.take() else { return };
        let spill;
        (self.spare, spill) = job.wait();
        if let Ok((run, merged)) = spill {
            spills.splice(..merged, [run]);
            self.spare.clear();
        }
    }
}
