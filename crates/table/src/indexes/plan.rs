//! How a scan is to be read: through an index or over the table, and sorted or not.

use std::fmt;

use keyfold_index::KeyRange;
use keyfold_runtime::check_cancelled;
use smallvec::SmallVec;

use super::IndexDefinition;
use super::cost::{Candidate, Purpose, Read};
use super::entries::Entries;
use super::fallback::Fallback;
use super::fetched::Fetched;
use super::probe::Probe;
use super::resorted::{Ordering, Resorted, Scanned, Ties};
use super::stream::{Advance, ITEMS_BETWEEN_PAUSES, Keys};
use super::walk::Selection;
use crate::table_log::NO_HORIZON;
use crate::{Result, Rows, Scan, Snapshot};

type SeeRow<'a> = &'a mut dyn FnMut(&[u8]);

/// The way in which a snapshot will give the rows of a scan. It prints as one step a line, each above its input:
///
/// ```text
/// Sort by [total] limit 10
///   Get rows
///     Index by_customer (customer) where customer = 7
/// ```
pub struct ScanPlan<'a> {
    snapshot: &'a Snapshot,
    scan: &'a Scan,
    /// The keys that may match.
    keys: KeyRange,
    /// `None` for a scan of the table.
    chosen: Option<Candidate>,
    /// The order that matters, which to most counts is none.
    order_by: &'a [String],
}

impl<'a> ScanPlan<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, scan: &'a Scan, purpose: Purpose) -> Result<Self> {
        scan.check()?;
        // A count from a cursor needs the order to tell which rows come after that.
        let is_unordered = purpose == Purpose::Count && (scan.after.is_none() || scan.order_by.is_empty());
        let order_by = if is_unordered { &[] } else { &scan.order_by[..] };
        let mut plan = Self { snapshot, scan, keys: scan.key_range(), chosen: None, order_by };
        let candidates =
            (0..snapshot.indexes().len()).filter_map(|index| plan.candidate(index, is_unordered));
        let mut candidates: SmallVec<[_; 2]> = candidates.collect();
        if !candidates.is_empty() {
            let read = Read {
                snapshot,
                purpose,
                keys: &plan.keys,
                limit: scan.limit,
                is_ordered: !order_by.is_empty(),
            };
            plan.chosen = read.choose(&candidates)?.map(|best| candidates.swap_remove(best));
        }
        Ok(plan)
    }

    fn candidate(&self, index: usize, is_unordered: bool) -> Option<Candidate> {
        let (fields, filter) = (self.snapshot.indexes()[index].definition.fields(), &self.scan.filter);
        let in_order = || Probe::new(index, fields, filter, self.order_by);
        let in_order = (!self.order_by.is_empty()).then(in_order).flatten();
        let is_in_order = in_order.is_some();
        let mut probe = in_order.or_else(|| Probe::new(index, fields, filter, &[]))?;
        let is_in_key_order = !is_in_order && probe.ties_after.is_none();
        if is_in_order {
            probe.bound(&self.scan.positions(probe.ties_after.is_some()));
        } else if is_in_key_order {
            probe.bound(&self.keys);
        } else if is_unordered {
            probe.ties_after = None;
        }
        Some(Candidate {
            needs_sort: !is_in_order && !self.order_by.is_empty(),
            keeps_order: is_in_key_order || !is_unordered,
            is_within_keys: is_in_key_order || self.keys == KeyRange::all(),
            needs_rows: !is_unordered || !self.keeps_all(&probe),
            probe,
        })
    }

    /// Whether the row of each entry is sure to be given.
    fn keeps_all(&self, probe: &Probe) -> bool {
        probe.is_exact && self.snapshot.horizon() == NO_HORIZON
    }

    /// The index that it reads, if any.
    pub fn index(&self) -> Option<&'a IndexDefinition> {
        self.chosen.as_ref().map(|chosen| &self.snapshot.indexes()[chosen.probe.index].definition)
    }

    /// Whether it reads a range of the table, in key order.
    pub(crate) fn is_table_scan(&self) -> bool {
        self.chosen.is_none() && self.order_by.is_empty()
    }

    /// Whether it must read all its rows and sort them before it gives one.
    pub(crate) fn sorts_rows(&self) -> bool {
        self.chosen.as_ref().map_or(!self.order_by.is_empty(), |chosen| chosen.needs_sort)
    }

    /// Starts the read.
    pub fn rows(self) -> Rows {
        self.open(None).expect("nothing is read until a row is asked for")
    }

    /// The same. If it reads an index, it first shows `see` the value of the first row, which costs nothing more.
    pub fn rows_after_showing(self, mut see: impl FnMut(&[u8])) -> Result<Rows> {
        let is_indexed = self.chosen.is_some();
        self.open(is_indexed.then_some(&mut see))
    }

    fn open(mut self, see: Option<SeeRow<'_>>) -> Result<Rows> {
        let (snapshot, scan) = (self.snapshot, self.scan);
        let unsorted = match self.chosen.take() {
            Some(chosen) if !chosen.needs_sort => return self.open_index(chosen, scan.limit, see),
            Some(chosen) => self.open_index(chosen, None, None)?,
            None if self.order_by.is_empty() => return Ok(snapshot.scan_range(scan, &self.keys)),
            None => snapshot.scan_range(&scan.filter.clone().into(), &self.keys),
        };
        let (direction, bounds) = (scan.direction(), scan.positions(false));
        let ordering = Ordering { ties: Ties::All, direction, bounds, limit: scan.limit };
        let sorted = Resorted::new(Scanned::new(unsorted, self.order_by), ordering, snapshot.budget());
        start(Fetched::new(snapshot, sorted, None, scan.limit), None, see)
    }

    fn open_index(&self, chosen: Candidate, limit: Option<u64>, see: Option<SeeRow<'_>>) -> Result<Rows> {
        let (snapshot, scan, probe) = (self.snapshot, self.scan, &chosen.probe);
        let filter = (!probe.is_exact).then(|| scan.filter.clone());
        let may_fall_back = filter.is_some() && limit.is_some() && chosen.keeps_order;
        let fallback = may_fall_back.then(|| Scan { order_by: self.order_by.into(), ..scan.clone() });
        let Some(values) = probe.ties_after else {
            return start(Fetched::new(snapshot, self.entries(chosen), filter, limit), fallback, see);
        };
        let ordering = Ordering {
            ties: Ties::InFirst(values),
            direction: scan.direction(),
            bounds: if values == 0 { KeyRange::all() } else { scan.positions(false) },
            limit: limit.filter(|_| self.keeps_all(probe)),
        };
        let sorted = Resorted::new(self.entries(chosen), ordering, snapshot.budget());
        start(Fetched::new(snapshot, sorted, filter, limit), fallback, see)
    }

    fn entries(&self, Candidate { probe, is_within_keys, .. }: Candidate) -> Entries {
        let selection = Selection {
            index: probe.index,
            ranges: probe.ranges,
            keys: (!is_within_keys).then(|| self.keys.clone()),
            direction: self.scan.direction(),
            snapshot: self.snapshot.clone(),
        };
        Entries::new(selection, &probe.strands)
    }

    /// How many rows it gives.
    pub(crate) fn count(mut self) -> Result<u64> {
        let mut count = 0_u64;
        let Some(chosen) = self.chosen.take_if(|chosen| !chosen.needs_rows) else {
            let mut rows = self.rows();
            while rows.next_row()?.is_some() {
                count += 1;
            }
            return Ok(count);
        };
        let mut entries = self.entries(chosen);
        while Some(count) != self.scan.limit {
            let step = entries.advance()?;
            count += u64::from(step == Advance::Found);
            if step == Advance::Ended {
                break;
            } else if step == Advance::Paused || count.is_multiple_of(ITEMS_BETWEEN_PAUSES.into()) {
                check_cancelled()?;
            }
        }
        Ok(count)
    }
}

/// `fallback` is the scan to change over to if the index proves too costly.
fn start<K: Keys + 'static>(
    mut rows: Fetched<K>,
    fallback: Option<Scan>,
    see: Option<SeeRow<'_>>,
) -> Result<Rows> {
    if let Some(scan) = fallback {
        let mut rows = Fallback::new(rows, scan, unindexed);
        if let Some(see) = see {
            rows.peek()?.into_iter().for_each(see);
        }
        return Ok(Rows::new(rows));
    }
    if let Some(see) = see {
        rows.wait()?;
        rows.found().into_iter().for_each(see);
    }
    Ok(Rows::new(rows))
}

fn unindexed(snapshot: &Snapshot, scan: &Scan) -> Rows {
    ScanPlan { snapshot, scan, keys: scan.key_range(), chosen: None, order_by: &scan.order_by }.rows()
}

impl fmt::Display for ScanPlan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Scan { filter, reverse, limit, .. } = self.scan;
        let condition = if filter.is_all() { String::new() } else { format!(" where {}", filter.expr()) };
        let mut steps = Vec::new();
        if self.sorts_rows() {
            steps.push(format!("Sort by [{}]", self.order_by.join(", ")));
        }
        match self.chosen.as_ref().zip(self.index()) {
            None => steps.push(format!("Scan table{condition}")),
            Some((Candidate { probe, needs_rows, .. }, index)) => {
                steps.extend(
                    needs_rows.then(|| format!("Get rows{}", if probe.is_exact { "" } else { &condition })),
                );
                steps.extend(
                    probe
                        .ties_after
                        .map(|values| if values == 0 { "Sort by key" } else { "Sort ties by key" }.into()),
                );
                steps.push(match &index.fields()[..probe.narrowed] {
                    [] => format!("Index {index}"),
                    _ if probe.is_exact => format!("Index {index}{condition}"),
                    narrowed => format!("Index {index} narrowed by [{}]", narrowed.join(", ")),
                });
            }
        }
        steps[0] += if *reverse { " reversed" } else { "" };
        steps[0].extend(limit.map(|limit| format!(" limit {limit}")));
        let lines = steps.iter().enumerate().map(|(depth, step)| "  ".repeat(depth) + step);
        f.write_str(&Vec::from_iter(lines).join("\n"))
    }
}

impl fmt::Debug for ScanPlan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScanPlan").field(&self.to_string()).finish()
    }
}
