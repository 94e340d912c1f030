//! The first rows of an order, where the keys or an index give them with no sort.

use std::task::Poll;

use keyfold_index::KeyRange;
use keyfold_runtime::check_cancelled;

use super::overlay::Overlay;
use crate::indexes::gets_per_scan;
use crate::matches::KEYS_BETWEEN_CHECKS;
use crate::{IndexDefinition, Purpose, Result, Scan};

/// So many rows may be got one by one, however small the table.
const FEW_GETS: u64 = 1024;
/// About how many keys a scan passes over in the time of one get.
const KEYS_PER_GET: u32 = 128;

impl Overlay {
    /// How many rows are worth getting one by one to avoid a scan on several cores.
    pub fn gets_worth_trying(&self) -> Result<u64> {
        let gets =
            self.snapshot.as_ref().map_or(Ok(0), |snapshot| gets_per_scan(snapshot, &KeyRange::all()))?;
        Ok(FEW_GETS + gets / 4)
    }

    /// `None` if the snapshot would have to sort the rows of the [bound](crate::Snapshot::bind) `scan`. Otherwise the
    /// index that it would read, if any.
    pub fn index_in_order(&self, scan: &Scan) -> Result<Option<Option<IndexDefinition>>> {
        let plan = self.snapshot.as_ref().map(|snapshot| snapshot.plan(scan, Purpose::Rows)).transpose()?;
        Ok(plan.filter(|plan| !plan.sorts_rows()).map(|plan| plan.index().cloned()))
    }

    /// Shows `visit` the snapshot's rows for `scan`, even those that a write hides. It gives up, and returns false, if
    /// they would have to be sorted, or once it has spent the work of so many `gets`.
    pub fn read_in_order(
        &self,
        scan: &Scan,
        gets: &mut u64,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<bool> {
        let Some(snapshot) = &self.snapshot else { return Ok(true) };
        let plan = snapshot.plan(scan, Purpose::Rows)?;
        if plan.sorts_rows() {
            return Ok(false);
        }
        let pause =
            if plan.is_table_scan() { KEYS_BETWEEN_CHECKS / KEYS_PER_GET } else { KEYS_BETWEEN_CHECKS };
        let mut rows = plan.rows();
        while *gets > 0 {
            let cost = match rows.next_row_or_pause()? {
                Poll::Ready(None) => return Ok(true),
                Poll::Ready(Some((key, value))) => {
                    visit(key, value);
                    1
                }
                Poll::Pending => check_cancelled().map(|()| pause)?,
            };
            *gets = gets.saturating_sub(cost.into());
        }
        Ok(false)
    }
}
