//! Walks a log's frames in order, through the compacted part and the segments.

use keyfold_log::{Error, Reset, Result};

use crate::base::Base;
use crate::file_cache::OpenFiles;
use crate::folder::{self, Folder};
use crate::frame::{COMPACTED, ENDS_BATCH, STARTS_BATCH};
use crate::frame_file::{Frame, FrameFile};
use crate::header::damaged;
use crate::mark::{Mark, Point};

pub(crate) struct Cursor {
    /// Inside the compacted part, `byte` is of that file.
    at: Point,
    /// The file that `at` is in, once it has been opened.
    file: Option<FrameFile>,
    /// The length of `file`, once it is known to grow no more.
    final_len: Option<u64>,
    /// While inside the compacted part, where that ends.
    base_end: Option<Point>,
    inside_batch: bool,
}

impl OpenFiles for Cursor {
    const DESCRIPTORS: usize = 1;

    /// If compaction deletes the file and purges a tombstone, only the open file can finish the batch.
    fn may_close_when_idle(&self) -> bool {
        !self.inside_batch
    }
}

impl Cursor {
    fn in_segment(at: Point) -> Self {
        Self { at, file: None, final_len: None, base_end: None, inside_batch: false }
    }

    pub(crate) fn at_start(folder: &Folder, mark: &Mark) -> Result<Self> {
        match mark.generation {
            0 => Ok(Self::in_segment(Point::ORIGIN)),
            _ => Self::in_base(Base::open(folder, mark)?, 0),
        }
    }

    /// At the frame that holds `offset`.
    fn in_base(base: Base, offset: u64) -> Result<Self> {
        let (at, final_len) = (base.find(offset)?, Some(base.file.len()?));
        Ok(Self {
            at,
            final_len,
            file: Some(base.file),
            base_end: Some(base.summary.end),
            inside_batch: true,
        })
    }

    /// At `claimed`, if this history has such a point, or at the compacted frame that holds its offset.
    /// A `trusted` point is one that this handle has read its way to.
    pub(crate) fn seek(
        folder: &Folder,
        mark: &Mark,
        claimed: Point,
        trusted: bool,
    ) -> Result<Result<Self, Reset>> {
        let if_same =
            |epoch, cursor| Ok(if epoch == claimed.epoch { Ok(cursor) } else { Err(Reset::OtherHistory) });
        if claimed.offset > mark.end.offset {
            return Ok(Err(Reset::OtherHistory));
        }
        if claimed.offset == mark.end.offset {
            return if_same(mark.end.epoch, Self::in_segment(mark.end));
        }
        if claimed.offset == 0 {
            return Self::at_start(folder, mark).map(Ok);
        }
        if claimed.offset < mark.base_end {
            let base = Base::open(folder, mark)?;
            return match base
                .summary
                .lineage
                .epoch_before(claimed.offset)
                .or(trusted.then_some(claimed.epoch))
            {
                Some(epoch) if claimed.offset >= mark.purged_end => {
                    if_same(epoch, Self::in_base(base, claimed.offset)?)
                }
                _ => Ok(Err(Reset::MissedRecords)),
            };
        }
        let segment = match mark.end.segment {
            last if last <= claimed.offset => last,
            _ => {
                let mut segments = folder::numbers(&folder.dir, folder::SEGMENT)?.into_iter();
                segments.rfind(|&segment| segment <= claimed.offset).unwrap_or(claimed.offset)
            }
        };
        let (file, start) = folder.open_segment(segment)?;
        let hinted = Point { segment, ..claimed };
        let found = file.peek(hinted.byte)?.is_some_and(|(head, _)| head.continues(hinted));
        let mut cursor = Self { file: Some(file), ..Self::in_segment(if found { hinted } else { start }) };
        // Either the position is from another history or the segment is damaged. Reading it tells which.
        while (cursor.at.offset < claimed.offset || cursor.inside_batch)
            && cursor.next(folder, mark)?.is_some()
        {}
        if cursor.at.offset == claimed.offset {
            if_same(cursor.at.epoch, cursor)
        } else {
            Ok(Err(Reset::OtherHistory))
        }
    }

    /// At `at` again, where an earlier cursor stopped inside a batch. If the batch has been compacted since, the rest
    /// of the base stands in for the rest of the batch. `purged_end` is from the mark that the batch started under.
    pub(crate) fn resume(
        folder: &Folder,
        mark: &Mark,
        at: Point,
        purged_end: u64,
    ) -> Result<Result<Self, Reset>> {
        if at.offset > mark.base_end {
            let (file, _) = folder.open_segment(at.segment)?;
            Ok(Ok(Self { file: Some(file), inside_batch: true, ..Self::in_segment(at) }))
        } else if mark.purged_end > at.offset.max(purged_end) {
            Ok(Err(Reset::MissedRecords))
        } else {
            Self::in_base(Base::open(folder, mark)?, at.offset).map(Ok)
        }
    }

    /// The next frame before `mark`, and the point after it.
    #[inline]
    pub(crate) fn next(&mut self, folder: &Folder, mark: &Mark) -> Result<Option<(Frame<'_>, Point)>> {
        if !self.inside_batch {
            if let Some(end) = self.base_end {
                *self = Self::in_segment(end);
            }
            if self.at.offset >= mark.end.offset {
                return Ok(None);
            }
            if self.file.is_none() || self.at.byte >= self.limit(mark)? {
                self.open_segment(folder, mark)?;
            }
        }
        let limit = self.limit(mark)?;
        let Some(file) = &mut self.file else { return Ok(None) };
        let frame = file.frame(self.at.byte, limit)?;
        let head = frame.head;
        let ends_base = self.base_end.filter(|_| head.has(ENDS_BATCH));
        if !head.continues(self.at)
            || head.has(COMPACTED) != self.base_end.is_some()
            || head.has(STARTS_BATCH) == self.inside_batch
            || head.end_offset > mark.end.offset
            || ends_base.is_some_and(|end| end.offset != head.end_offset)
        {
            return Err(frame.damaged("this frame does not follow from the one before"));
        }
        self.inside_batch = !head.has(ENDS_BATCH);
        self.at = ends_base.unwrap_or(head.end(self.at, frame.bytes.len()));
        Ok(Some((frame, self.at)))
    }

    /// How far the open file may be read.
    fn limit(&mut self, mark: &Mark) -> Result<u64> {
        match (self.final_len, &self.file) {
            (Some(len), _) => Ok(len),
            (None, Some(file)) if self.at.segment != mark.end.segment => {
                Ok(*self.final_len.insert(file.len()?))
            }
            _ => Ok(mark.end.byte),
        }
    }

    /// Opens the segment that holds the next frame.
    fn open_segment(&mut self, folder: &Folder, mark: &Mark) -> Result<()> {
        let next = folder.segment_path(self.at.offset);
        let at = if self.at.offset <= mark.end.segment && next.exists() {
            self.at.in_new_segment()
        } else if let Some(file) = &self.file {
            return Err(cut_short(file, self.at, &next));
        } else if self.at.offset <= mark.end.segment && !folder.segment_path(self.at.segment).exists() {
            let earlier = folder.segment_path(self.at.segment);
            return Err(damaged(&next, 0, format!("either this file or {} is missing", earlier.display())));
        } else {
            self.at
        };
        let (file, _) = folder.open_segment(at.segment)?;
        if at.segment != mark.end.segment && file.len()? <= at.byte {
            return Err(cut_short(&file, at, &next));
        }
        *self = Self { file: Some(file), ..Self::in_segment(at) };
        Ok(())
    }
}

fn cut_short(file: &FrameFile, at: Point, next: &std::path::Path) -> Error {
    damaged(file.path(), at.byte, format!("it was cut short here, or {} is missing", next.display()))
}
