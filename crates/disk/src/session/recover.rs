//! Finishing or undoing what a dead writer, or a loss of power, left in a log.

use std::fs;

use keyfold_log::{Result, WritableFile};

use super::Session;
use crate::folder::WRITER_NOTE;
use crate::header::{self, damaged, missing_is_damage};
use crate::journal::{self, Extent, Records};
use crate::mark::{HEAD_FILE_LEN, Mark, Membership, SEGMENT_START};
use crate::recovery::Tail;
use crate::repairs::Repairs;
use crate::{locks, recovery, upgrade};

impl Session<'_> {
    pub(super) fn recover(&mut self) -> Result<()> {
        let folder = self.folder;
        folder.check_present()?;
        let mark = self.read_head()?;
        // The table may have been copied into a store that is upgraded already.
        let published = upgrade::head(&self.files.head, folder.identity.id, mark)?;
        self.mark = published;
        self.files.journal.take_if(|kept| published.journal.is_none_or(|member| member.id != kept.member));
        // While the machine stays up, a transaction that the mark lacks has left its frames past the mark.
        if self.segment()?.is_recovered {
            match self.tail()? {
                // A roll starts by cutting the padding off, so none has begun.
                Tail::Padding => return Ok(()),
                Tail::Nothing => return self.finish_roll(),
                Tail::Frames => {}
            }
        }
        if let Some(member) = published.journal {
            self.adopt_transactions(member)?;
        }
        if self.has_tail()? {
            self.adopt_batches()?;
        }
        // Only once, since readers take a mark that has moved to cover all that they could adopt.
        if self.mark != published {
            self.publish()?;
        }
        self.segment()?.is_recovered = true;
        self.finish_roll()
    }

    /// Reads the mark, and notes this process as the writer.
    fn read_head(&self) -> Result<Mark> {
        let (head, path, mut buffer) =
            (self.files.head.as_file(), &self.folder.head_path, [0; HEAD_FILE_LEN]);
        let bytes = header::read_at(head, path, 0, &mut buffer)?;
        let note = bytes.get(WRITER_NOTE as usize..).unwrap_or_default();
        if !note.starts_with(&self.files.process.to_le_bytes()) {
            locks::note_process(head, WRITER_NOTE);
        }
        Mark::in_head(bytes, path, self.folder.identity.id)
    }

    fn has_tail(&mut self) -> Result<bool> {
        Ok(self.tail()? == Tail::Frames)
    }

    fn tail(&mut self) -> Result<Tail> {
        let end = self.mark.end;
        let file = &self.segment()?.file;
        recovery::tail(file.as_file(), file.path(), &Repairs::default(), end)
    }

    fn read_journal(&self, member: Membership, extent: Extent) -> Result<(WritableFile, Records)> {
        let path = journal::link_path(&self.folder.dir, member.id);
        let file = self.folder.options.files.open(&path).map_err(missing_is_damage)?;
        let records = Records::read(file.as_file(), &path, member, member.settled, extent)?;
        Ok((file, records))
    }

    /// Moves the mark past the transactions in the journal, and makes their batches durable in the segment.
    fn adopt_transactions(&mut self, member: Membership) -> Result<()> {
        let (journal, mut records) = self.read_journal(member, Extent::File)?;
        if records.ends_in_unsealed_part() {
            records.seal_abandoned(&journal)?;
        }
        self.mark = recovery::past_transactions(self.mark, &records, journal.path())?;
        self.note_journal_end(records.end);
        self.settle()?;
        if self.has_tail()? {
            // The tail may be of a record that was cut off the journal. No crash must bring that back once its
            // offsets have been used again.
            journal.sync()?;
        }
        Ok(())
    }

    /// Moves the mark past the whole batches that need no journal, and cuts the rest.
    fn adopt_batches(&mut self) -> Result<()> {
        let from = self.mark.end;
        let (mut frames, _) = self.folder.open_segment(from.segment)?;
        let end = recovery::last_whole_batch(&mut frames, from)?;
        // If their sync failed, the kernel holds these pages as clean, and only writing them again syncs them.
        let mut byte = from.byte;
        while byte < end.byte {
            let frame = frames.frame(byte, end.byte)?;
            self.segment()?.file.write_at(byte, frame.bytes)?;
            byte += frame.bytes.len() as u64;
        }
        self.cut(end.byte)?;
        self.mark.end = end;
        Ok(())
    }

    fn finish_roll(&mut self) -> Result<()> {
        let (folder, end) = (self.folder, self.mark.end);
        if end.offset != end.segment
            && let Ok(next) = fs::metadata(folder.segment_path(end.offset))
        {
            if next.len() > SEGMENT_START {
                return Err(damaged(&folder.head_path, 0, "it is older than the segments beside it"));
            }
            // A roll was cut short. The file's name would mislead readers if the last segment grew past it.
            folder.options.files.remove(&folder.segment_path(end.offset))?;
            self.roll()?;
        }
        Ok(())
    }

    /// Writes the batches that only the journal has synced into the segment again, and returns true if there are any.
    /// A loss of power may have taken them from it, and a failed sync may have left their pages clean.
    pub(super) fn replay(&mut self) -> Result<bool> {
        let Some(member) = self.mark.journal.filter(|member| member.settled < member.seen) else {
            return Ok(false);
        };
        let (journal, records) = self.read_journal(member, Extent::Records)?;
        recovery::past_transactions(self.mark, &records, journal.path())?;
        let parts = records.parts.iter().take_while(|(_, record)| record.end <= member.seen);
        let parts = Vec::from_iter(parts.map(|(part, _)| part));
        for adjacent in parts.chunk_by(|before, after| before.end.byte == after.byte()) {
            let frames = Vec::from_iter(adjacent.iter().map(|part| &part.frames[..])).concat();
            self.segment()?.file.write_at(adjacent[0].byte(), &frames)?;
        }
        Ok(true)
    }

    /// Makes all before the mark durable without the journal.
    pub(super) fn settle(&mut self) -> Result<()> {
        if self.replay()? { self.sync_segment() } else { Ok(()) }
    }
}
