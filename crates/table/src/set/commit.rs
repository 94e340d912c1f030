//! One atomic commit that carries many transactions, so that they share its syncs.
//!
//! Each is judged as if those before it had been committed one by one.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Instant;

use keyfold_log::{Batch, Log, Position, Write};

use super::locks::Locks;
use super::reads::{Reads, conflict};
use crate::fold_duty::FoldDuty;
use crate::{Error, ErrorKind, LiveTable, Result, Scan, Snapshot};

/// A commit takes no more transactions once it has about this many bytes, or so many of them.
const MOST_BYTES: usize = 4 << 20;
const MOST_TRANSACTIONS: usize = 4096;
/// Nor does it take one whose scans would bring it past this many comparisons of a scan with a gathered write.
const MOST_COMPARISONS: usize = 1 << 17;
/// From this size on, a batch is worth waking its table's task for, to be folded beside a larger one.
const FOLDED_APART: usize = 16 << 10;

/// What a transaction asks of one table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Part {
    /// What must hold.
    pub reads: Reads,
    /// What to write.
    pub batch: Batch,
}

/// A commit that is being gathered, while other writers are shut out. Dropping it writes nothing.
pub struct SetCommit<'a> {
    locks: Locks<'a>,
    tables: Vec<Gathered<'a>>,
    members: Vec<Verdict>,
    bytes: usize,
    comparisons: usize,
}

/// The writes that have been accepted for one table.
struct Gathered<'a> {
    table: &'a LiveTable,
    batch: Batch,
    /// For each of their keys, whether it is left with a row. Only a later transaction needs to know.
    keys: OnceCell<foldhash::HashMap<Vec<u8>, bool>>,
}

enum Verdict {
    Accepted,
    Refused(Error),
    /// A transaction before it in this commit writes a row that it read, so it fails if the commit succeeds.
    Overtaken(Error),
    /// It can be judged only once this commit is over.
    Later,
}

impl<'a> SetCommit<'a> {
    pub(super) fn new(tables: &'a [LiveTable], locks: Locks<'a>) -> Result<Self> {
        let locked_at = Instant::now();
        for table in tables {
            table.refresh_rules_to_write(locked_at)?;
            table.driver().catch_up_as_writer()?;
        }
        let gathered = |table| Gathered { table, batch: Batch::new(), keys: OnceCell::new() };
        Ok(Self {
            locks,
            tables: tables.iter().map(gathered).collect(),
            members: Vec::new(),
            bytes: 0,
            comparisons: 0,
        })
    }

    /// Takes a transaction, which has a part for each table in order, and accepts or refuses it. It returns false if
    /// the transaction must wait for the next commit, which the first never does.
    #[must_use]
    pub fn add(&mut self, parts: &[&Part]) -> bool {
        let compared =
            |(gathered, part): (&Gathered<'_>, &&Part)| gathered.batch.len() * part.reads.scans.len();
        let comparisons = self.comparisons + self.tables.iter().zip(parts).map(compared).sum::<usize>();
        if self.bytes >= MOST_BYTES
            || self.members.len() >= MOST_TRANSACTIONS
            || comparisons > MOST_COMPARISONS
        {
            return false;
        }
        self.comparisons = comparisons;
        // The log may refuse a whole commit for one write, and one caller's mistake must not fail the others.
        let goes_alone = self.check_fits(parts).is_err();
        let verdict = if goes_alone && self.bytes > 0 { Verdict::Later } else { self.judge(parts) };
        match verdict {
            Verdict::Later => return false,
            Verdict::Accepted => {
                let bytes = parts.iter().map(|part| part.batch.as_bytes().len()).sum();
                self.bytes += if goes_alone { MOST_BYTES } else { bytes };
                self.tables.iter_mut().zip(parts).for_each(|(gathered, part)| gathered.add(&part.batch));
            }
            Verdict::Refused(_) | Verdict::Overtaken(_) => {}
        }
        self.members.push(verdict);
        true
    }

    /// Takes a transaction that the caller has refused, so that it keeps its place among the outcomes.
    pub fn add_refused(&mut self, error: Error) {
        self.members.push(Verdict::Refused(error));
    }

    /// Why a transaction would be refused, if it would, without taking it.
    pub fn refusal(&self, parts: &[&Part]) -> Option<Error> {
        match self.judge(parts) {
            Verdict::Refused(error) => Some(error),
            _ => self.check_fits(parts).err(),
        }
    }

    fn check_fits(&self, parts: &[&Part]) -> Result<()> {
        self.tables
            .iter()
            .zip(parts)
            .try_for_each(|(gathered, part)| check_fits(&part.batch, gathered.table.log()))
    }

    fn judge(&self, parts: &[&Part]) -> Verdict {
        for (gathered, part) in self.tables.iter().zip(parts) {
            let naming_table = |error: Error| match error.kind() {
                ErrorKind::ConditionFailed if parts.len() > 1 => {
                    error.followed_by(format!(", in the table {:?}", gathered.table.log().name()))
                }
                _ => error,
            };
            match gathered.judge(part) {
                Ok(Verdict::Accepted) => {}
                Ok(Verdict::Later) => return Verdict::Later,
                Ok(Verdict::Overtaken(error)) => return Verdict::Overtaken(naming_table(error)),
                Ok(Verdict::Refused(error)) | Err(error) => return Verdict::Refused(naming_table(error)),
            }
        }
        // Within a batch only the last write of a key is a change.
        let repeats_key = |(gathered, part): (&Gathered<'_>, &&Part)| {
            !gathered.batch.is_empty()
                && part.batch.iter().any(|write| gathered.leaves_row(write.key).is_some())
        };
        if self.tables.iter().zip(parts).any(repeats_key) { Verdict::Later } else { Verdict::Accepted }
    }

    /// Commits, and returns once the writes can be read back. For each transaction that was taken, it gives a position
    /// in each table that covers its writes.
    ///
    /// It gives `None`, and writes nothing, if new rules refuse one of them. They must then all be judged again.
    pub fn finish(self) -> Option<Vec<Result<Arc<[Position]>>>> {
        let committed = match self.breaks_new_rules() {
            Ok(true) => return None,
            checked => checked.and_then(|_| commit(self.locks, &self.tables)),
        };
        let outcome = |verdict| match verdict {
            Verdict::Refused(error) => Err(error),
            // Its own writes were not in the batch, so its outcome is known.
            Verdict::Overtaken(conflict) => match &committed {
                Err(error) if error.kind() != ErrorKind::UnknownOutcome => Err(error.clone()),
                _ => Err(conflict),
            },
            Verdict::Accepted | Verdict::Later => committed.clone(),
        };
        Some(self.members.into_iter().map(outcome).collect())
    }

    /// A fence does not shut out a change to the rules, which may have come since the writes were judged.
    fn breaks_new_rules(&self) -> Result<bool> {
        for Gathered { table, batch, .. } in &self.tables {
            if !batch.is_empty() && !table.abilities().conditional_appends {
                table.admit(&[])?;
                if table.check(batch).is_err() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

fn commit(locks: Locks<'_>, tables: &[Gathered<'_>]) -> Result<Arc<[Position]>> {
    let before: Vec<_> = tables.iter().map(|gathered| gathered.table.snapshot()).collect::<Result<_>>()?;
    let mut ends: Vec<_> = before.iter().map(|snapshot| snapshot.position().clone()).collect();
    // Only a partitioned table needs its old rows. Another's are freed as soon as it is folded.
    let before: Vec<_> =
        before.into_iter().map(|rows| (rows.position().offsets.len() > 1).then_some(rows)).collect();
    let mut written: Vec<_> = (0..tables.len()).filter(|&table| !tables[table].batch.is_empty()).collect();
    let bytes = |table: usize| tables[table].batch.as_bytes().len();
    written.sort_by_key(|&table| std::cmp::Reverse(bytes(table)));
    let Some(&largest) = written.first() else { return Ok(ends.into()) };
    let duty = |table: usize| FoldDuty::new(tables[table].table.driver());
    let duty_now = |&table: &usize| (table == largest || bytes(table) < FOLDED_APART).then(|| duty(table));
    let duties: Vec<_> = written.iter().map(duty_now).collect();
    let receipts = locks.commit(&tables.iter().map(|gathered| &gathered.batch).collect::<Vec<_>>())?;
    for (&table, taken) in written.iter().zip(duties) {
        ends[table] = taken.unwrap_or_else(|| duty(table)).read_back(receipts[table].clone())?;
    }
    for (table, before) in written.iter().filter_map(|&table| Some((&tables[table], before[table].as_ref()?)))
    {
        table.table.evict(&table.batch, before)?;
    }
    Ok(ends.into())
}

impl Gathered<'_> {
    fn add(&mut self, batch: &Batch) {
        self.keys.get_mut().into_iter().for_each(|keys| keys.extend(keys_of(batch)));
        self.batch.append(batch);
    }

    /// Whether `key` is left with a row, if it is written.
    fn leaves_row(&self, key: &[u8]) -> Option<bool> {
        if self.batch.is_empty() {
            return None;
        }
        self.keys.get_or_init(|| keys_of(&self.batch).collect()).get(key).copied()
    }

    fn judge(&self, Part { reads, batch }: &Part) -> Result<Verdict> {
        if !batch.is_empty() {
            self.table.writer()?;
            self.table.check(batch)?;
        }
        self.table.read(|snapshot| {
            reads.check_identity(Some(snapshot))?;
            for condition in &reads.rows {
                match self.leaves_row(&condition.key) {
                    None => snapshot.require(condition)?,
                    Some(false) if condition.version.is_none() => {}
                    Some(_) => {
                        let key = String::from_utf8_lossy(&condition.key);
                        return Ok(Verdict::Overtaken(conflict(format_args!(
                            "{key:?} has just been written"
                        ))));
                    }
                }
            }
            for condition in &reads.scans {
                if self.may_change(&condition.scan, snapshot)? {
                    return Ok(Verdict::Later);
                }
            }
            reads.check_scans(Some(snapshot)).map(|()| Verdict::Accepted)
        })
    }

    fn may_change(&self, scan: &Scan, snapshot: &Snapshot) -> Result<bool> {
        let scan = snapshot.bind(scan)?;
        let keys = scan.key_range();
        for Write { key, value, .. } in self.batch.iter().filter(|write| keys.contains(write.key)) {
            let selects = |value: &[u8]| scan.position_of(key, value).is_some();
            if value.is_some_and(selects) || snapshot.get(key)?.is_some_and(|old| selects(&old.value)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn keys_of(batch: &Batch) -> impl Iterator<Item = (Vec<u8>, bool)> {
    batch.iter().map(|write| (write.key.into(), write.value.is_some()))
}

/// Fails if the log would refuse `batch`, by what is known of it now.
fn check_fits(batch: &Batch, log: &dyn Log) -> Result<()> {
    batch.check_limits()?;
    batch.check_partitions(1).or_else(|_| batch.check_partitions(log.settings().partitions.unwrap_or(1)))?;
    let Some(limit) = log.record_limit() else { return Ok(()) };
    match batch.iter().map(|write| write.key.len() + write.value.map_or(0, <[u8]>::len)).max() {
        Some(len) if len > limit => Err(keyfold_log::Error::TooLarge { what: "a record", len, limit }.into()),
        _ => Ok(()),
    }
}

impl std::fmt::Debug for SetCommit<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SetCommit").field("transactions", &self.members.len()).finish_non_exhaustive()
    }
}
