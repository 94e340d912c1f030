//! The fast way through a batch that is larger than memory, such as the first read of a topic.
//!
//! Nobody reads the layers inside a batch, so its writes need no map. They fill one buffer while a thread sorts
//! the other into a spill.

use std::sync::Arc;
use std::thread::JoinHandle;

use keyfold_index::{Map, Run, WriteBuffer};

use crate::table_log::TableLog;
use crate::{Result, checkpoint};

/// A buffer's writes, and the spill that stands for them and for that many of the newest spills.
type Written = (WriteBuffer, Result<(Run, usize)>);

/// Writes that are newer than all of a table's layers. An empty entry is a removal.
#[derive(Default)]
pub(crate) struct Load {
    pub(crate) filling: WriteBuffer,
    /// Older than `filling`.
    writing: Option<JoinHandle<Written>>,
    /// Older than `filling`, and holds writes only if they could not be spilled.
    spare: WriteBuffer,
}

impl Load {
    /// Starts to spill what has been filled. The oldest `held` of `spills` must stay as they are.
    /// Returns false if spilling does not work, and the load must end.
    pub(crate) fn turn(&mut self, source: &Arc<TableLog>, spills: &mut Vec<Run>, held: usize) -> bool {
        self.collect(spills);
        if self.spare.bytes() > 0 {
            return false;
        }
        let (source, newest) = (Arc::clone(source), spills[..spills.len() - held].to_vec());
        // The buffer is handed over only once there is a thread to give it back.
        let (sender, receiver) = std::sync::mpsc::channel();
        let spawned = std::thread::Builder::new().name("keyfold-load".into()).spawn(move || {
            let mut buffer: WriteBuffer = receiver.recv().unwrap_or_default();
            let spill = checkpoint::spill_buffer(&source, &mut buffer, &newest);
            (buffer, spill)
        });
        self.writing = spawned.ok();
        self.writing.is_some()
            && sender.send(std::mem::replace(&mut self.filling, std::mem::take(&mut self.spare))).is_ok()
    }

    /// Leaves every write in `spills` or in `map`.
    pub(crate) fn end(mut self, spills: &mut Vec<Run>, map: &mut Map) {
        self.collect(spills);
        for (key, entry) in self.spare.sorted().chain(self.filling.sorted()) {
            let written = if entry.is_empty() { map.mark_removed(key) } else { map.put(key, entry) };
            written.expect("the fold and the buffer have checked the lengths");
        }
    }

    fn collect(&mut self, spills: &mut Vec<Run>) {
        let Some(thread) = self.writing.take() else { return };
        let spill;
        (self.spare, spill) = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        if let Ok((run, merged)) = spill {
            spills.splice(..merged, [run]);
            self.spare.clear();
        }
    }
}
