//! The rows of a range of keys that pass a filter.

use std::task::Poll;

use keyfold_columns::Verdict;
use keyfold_index::{Direction, KeyRange};
use keyfold_rows::Filter;
use keyfold_runtime::check_cancelled;

use crate::table_cursor::TableCursor;
use crate::{Pair, Result, Row, RowSource, Scan, Snapshot, entry};

/// A scan checks for cancellation, or pauses, after passing over this many keys.
pub(crate) const KEYS_BETWEEN_CHECKS: u32 = 2048;

/// It looks for a [gap](crate::gaps) to jump after passing over this many.
const KEYS_BETWEEN_JUMPS: u32 = 16;

/// The version and timestamp of a row, if they are known.
pub(crate) type Stamp = Option<Row<()>>;

#[cold]
fn check_caller() -> Result<()> {
    Ok(check_cancelled()?)
}

pub(crate) struct Matches {
    cursor: TableCursor,
    filter: Option<Filter>,
    /// What the cursor reads, if that is all layers and the table has gaps.
    span: Option<(KeyRange, Direction)>,
    left: u64,
    /// How many keys have given no row.
    skipped: u32,
    is_paused: bool,
    /// Where the current row's value is in its entry.
    value: std::ops::Range<usize>,
    /// After `cursor`, so that the budget sees its layers gone.
    snapshot: Snapshot,
}

impl Matches {
    pub(crate) fn new(snapshot: &Snapshot, scan: &Scan, range: &KeyRange) -> Self {
        let direction = if scan.reverse { Direction::Reverse } else { Direction::Forward };
        let span = (!snapshot.gaps().is_empty()).then(|| (range.clone(), direction));
        Self { span, ..Self::over(snapshot.layers().cursor(range, direction), snapshot, scan) }
    }

    /// The same among the keys of `cursor`, which reads some of `snapshot`'s layers.
    pub(crate) fn over(cursor: TableCursor, snapshot: &Snapshot, scan: &Scan) -> Self {
        Self {
            cursor: if scan.filter.is_all() { cursor } else { cursor.judged_by(&scan.filter) },
            filter: Some(&scan.filter).filter(|filter| !filter.is_all()).cloned(),
            span: None,
            left: scan.limit.unwrap_or(u64::MAX),
            skipped: 0,
            is_paused: false,
            value: 0..0,
            snapshot: snapshot.clone(),
        }
    }

    /// Gives the key and timestamp of each row.
    pub(crate) fn for_each_timestamp(
        mut self,
        mut visit: impl FnMut(&[u8], i64) -> Result<()>,
    ) -> Result<()> {
        while self.advance()? {
            let row = self.cursor.entry_again().and_then(entry::row);
            row.map(|row| visit(self.cursor.key(), row.timestamp)).transpose()?;
        }
        Ok(())
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        self.advance_or_pause::<false>()
    }

    /// Now and then it checks for cancellation. If `PAUSES`, it instead sets `is_paused` and finds nothing, after a
    /// long stretch of keys that give no row.
    #[inline(always)]
    fn advance_or_pause<const PAUSES: bool>(&mut self) -> Result<bool> {
        // One test serves for the limit and the check, so a row that matches pays nothing more.
        if self.left.is_multiple_of(KEYS_BETWEEN_CHECKS.into()) {
            if self.left == 0 {
                return Ok(false);
            } else if !PAUSES {
                check_caller()?;
            }
        }
        while self.cursor.advance().map_err(|cause| self.snapshot.damage(cause))? {
            let verdict = self.cursor.verdict();
            if verdict != Verdict::Fails
                && let (key, Some(stored)) =
                    self.cursor.read().map_err(|cause| self.snapshot.damage(cause))?
                && let Some(Row { value, .. }) = entry::unexpired(stored, self.snapshot.horizon())
                && (verdict == Verdict::Passes
                    || self.filter.as_ref().map_or(Ok(true), |filter| filter.try_matches(key, value))?)
            {
                let start = value.as_ptr().addr() - stored.as_ptr().addr();
                self.value = start..start + value.len();
                self.left -= 1;
                return Ok(true);
            }
            self.skipped = self.skipped.wrapping_add(1);
            if self.span.is_some() && self.skipped.is_multiple_of(KEYS_BETWEEN_JUMPS) {
                self.jump_gap();
            }
            if self.skipped.is_multiple_of(KEYS_BETWEEN_CHECKS) {
                if PAUSES {
                    self.is_paused = true;
                    break;
                }
                check_caller()?;
            }
        }
        Ok(false)
    }

    #[cold]
    fn jump_gap(&mut self) {
        if let Some((range, direction)) = &self.span
            && let Some(beyond) = self.snapshot.gaps().beyond(self.cursor.key(), *direction)
        {
            let cursor = self.snapshot.layers().cursor(&range.intersect(&beyond), *direction);
            self.cursor = self.filter.iter().fold(cursor, TableCursor::judged_by);
        }
    }

    #[inline(always)]
    fn row(&self) -> Pair<'_> {
        (self.cursor.key(), &self.cursor.entry_again().unwrap_or_default()[self.value.clone()])
    }

    /// As [`RowSource::next_row_or_pause`], with the row's stamp if that is wanted.
    #[inline]
    pub(crate) fn next_write_or_pause(
        &mut self,
        wants_stamp: bool,
    ) -> Result<Poll<Option<(Pair<'_>, Stamp)>>> {
        let is_found = self.advance_or_pause::<true>()?;
        if std::mem::take(&mut self.is_paused) {
            return Ok(Poll::Pending);
        }
        let stamp = || self.cursor.entry_again().and_then(entry::row).map(|row| row.map(drop));
        Ok(Poll::Ready(is_found.then(|| (self.row(), wants_stamp.then(stamp).flatten()))))
    }

    pub(crate) fn count(mut self) -> Result<u64> {
        let mut count = 0;
        while self.advance()? {
            count += 1;
        }
        Ok(count)
    }
}

impl RowSource for Matches {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        Ok(self.advance()?.then(|| self.row()))
    }

    fn next_row_or_pause(&mut self) -> Result<Poll<Option<Pair<'_>>>> {
        Ok(self.next_write_or_pause(false)?.map(|row| row.map(|(pair, _)| pair)))
    }
}
