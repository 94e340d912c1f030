//! Keeps a table equal to a stream of events, such as a watch prints.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::{mem, thread};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use keyfold_formats::{EventStream, WatchEvent, quoted};
use keyfold_log::Batch;
use keyfold_message::{Setting, message};
use keyfold_table::{Error, ErrorKind, ReplaceOptions, Result, Rows, Scan};
use keyfold_view::file_error;

use super::error::{invalid, with_committed};
use super::pipeline::{BATCH_BYTES, join};
use super::standby::{self, Arrival, LAG_MS, Standby};
use super::summary::OnProgress;
use super::{ImportOptions, ImportProgress, ImportStage, ImportSummary, replace};
use crate::Table;

/// How many commits may wait for the writer, which writes them together.
const QUEUE_LEN: usize = 256;

/// The events up to a `ready` or a `commit`.
struct Commit {
    kind: CommitKind,
    batch: Batch,
    offset: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CommitKind {
    /// Inserts alone, up to the first `ready`. A watch that resumes starts with updates and removes instead.
    FirstSnapshot,
    SnapshotAfterReset,
    Changes,
}

/// Fails if the stream has a bad line, or ends inside a commit.
pub(super) fn check(events: EventStream) -> Result<()> {
    read(events, |_| true).map_err(|error| with_committed(error, 0))
}

pub(super) fn import(
    table: &Table,
    events: EventStream,
    options: &ImportOptions,
    progress: OnProgress<'_>,
    standby: Option<Standby<'_>>,
) -> Result<ImportSummary> {
    let (sender, commits): (Sender<Commit>, Receiver<Commit>) = crossbeam_channel::bounded(QUEUE_LEN);
    // Not a scoped thread: after a failed write nobody waits for it, since the pipe may stay quiet for ever.
    let reader = thread::Builder::new().name("keyfold-import".into());
    let mut reader = Some(reader.spawn(move || read(events, |commit| sender.send(commit).is_ok()))?);
    let mut mirror = Mirror::new(options);
    let table = match standby {
        Some(standby) => {
            stand_by(table, &standby, &commits, &mut mirror, || reader.take().map_or(Ok(()), join))?
        }
        None => table.clone(),
    };
    let mut committed = 0;
    let mut write_all = || {
        loop {
            mirror.write(&table)?;
            committed = mirror.summary.records;
            let Ok(mut commit) = commits.recv() else { return reader.take().map_or(Ok(()), join) };
            let mut bytes = 0;
            loop {
                mirror.add(&commit);
                bytes += commit.batch.as_bytes().len();
                match (bytes < BATCH_BYTES).then(|| commits.try_recv()) {
                    Some(Ok(next)) => commit = next,
                    _ => break,
                }
            }
            progress(ImportProgress { stage: ImportStage::Writing, done: commit.offset as u64, total: None });
        }
    };
    write_all().map_err(|error| with_committed(error, committed))?;
    Ok(mirror.summary)
}

/// Gathers the net change until this member leads, and returns the leader's table. `end` gives the outcome of the
/// reading.
fn stand_by(
    table: &Table,
    standby: &Standby<'_>,
    commits: &Receiver<Commit>,
    mirror: &mut Mirror<'_>,
    mut end: impl FnMut() -> Result<()>,
) -> Result<Table> {
    let (mut removed_at, mut table_at_end) = (HashMap::new(), None);
    let leaders_table = standby.gather(commits, |arrival| {
        match arrival {
            Arrival::Item(commit) => {
                mirror.add(&commit);
                for write in commit.batch.iter() {
                    removed_at.remove(write.key);
                }
                // Check for mass removal now, against the same table that the leader checked this snapshot against.
                if commit.kind != CommitKind::Changes && mirror.replaces && !mirror.has_passed_guards {
                    mirror.has_passed_guards = mirror.replace(table, mirror.changes.clone(), true).is_ok();
                }
            }
            // It only saves memory, and the store may be out of reach for a while.
            Arrival::Tick => _ = mirror.forget_removals(table, &mut removed_at, standby::now()),
            Arrival::End => {
                end()?;
                table_at_end = Some(standby::end_of(table)?);
            }
        }
        Ok(())
    })?;
    // A stream that is still running is as fresh as the leader's. One that has ended may be stale.
    if let Some(then) = table_at_end.filter(|_| mirror.is_due)
        && then != standby::end_of(&leaders_table)?
    {
        return Err(Error::invalid(
            "the events ended while this import waited for its role, and the table has been written since, so they \
             may be older than the table. Nothing was written: start the pipeline again",
        ));
    }
    Ok(leaders_table)
}

/// Gives `send` each whole commit, for as long as it returns true.
fn read(mut events: EventStream, mut send: impl FnMut(Commit) -> bool) -> Result<()> {
    let (mut kind, mut batch, mut is_wanted) = (CommitKind::FirstSnapshot, Batch::new(), true);
    let mut has_more = true;
    while has_more && is_wanted {
        let more = events.read(|offset, event| {
            if kind == CommitKind::FirstSnapshot
                && !matches!(event, WatchEvent::Insert { .. } | WatchEvent::Ready)
            {
                kind = CommitKind::Changes;
            }
            match event {
                WatchEvent::Insert { key, value } | WatchEvent::Update { key, value } => {
                    _ = batch.put(key, value)
                }
                WatchEvent::Remove { key } => _ = batch.delete(key),
                WatchEvent::Reset => (kind, batch) = (CommitKind::SnapshotAfterReset, Batch::new()),
                WatchEvent::Ready | WatchEvent::Commit => {
                    let kind = mem::replace(&mut kind, CommitKind::Changes);
                    is_wanted &= send(Commit { kind, batch: mem::take(&mut batch), offset });
                }
            }
        });
        has_more = more.map_err(file_error)?;
    }
    if batch.is_empty() && kind != CommitKind::SnapshotAfterReset {
        return Ok(());
    }
    Err(Error::invalid(format!("{}: the last events have no ready or commit after them", events.name())))
}

/// The net change of the commits that have not been written yet, and the keys needed to follow a reset.
struct Mirror<'a> {
    options: &'a ImportOptions,
    /// `None` for a delete.
    changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// `changes` holds the whole table, and so replaces it.
    replaces: bool,
    /// The first snapshot had no rows. The source may be empty, or the watch may have left its snapshot out.
    started_empty: bool,
    /// A snapshot has passed the check for mass removal, so the snapshots after later resets are not checked.
    has_passed_guards: bool,
    /// The keys that the stream holds, unless it may replace the table. A reset removes those and no others.
    own_keys: HashSet<Vec<u8>>,
    has_had_snapshot: bool,
    /// A reset came before any snapshot, so the table may hold rows of the stream that it never named.
    may_have_strays: bool,
    /// There is something to write. The first commit counts even if it is empty, since it creates the table.
    is_due: bool,
    has_begun: bool,
    summary: ImportSummary,
}

impl<'a> Mirror<'a> {
    fn new(options: &'a ImportOptions) -> Self {
        Self {
            options,
            changes: BTreeMap::new(),
            replaces: false,
            started_empty: false,
            has_passed_guards: false,
            own_keys: HashSet::new(),
            has_had_snapshot: false,
            may_have_strays: false,
            is_due: false,
            has_begun: false,
            summary: ImportSummary { removals: Some(0), ..ImportSummary::default() },
        }
    }

    fn add(&mut self, Commit { kind, batch, .. }: &Commit) {
        match kind {
            CommitKind::Changes => {}
            _ if self.options.replace => {
                self.changes.clear();
                (self.replaces, self.started_empty) =
                    (true, *kind == CommitKind::FirstSnapshot && batch.is_empty());
            }
            CommitKind::FirstSnapshot => self.has_had_snapshot = !batch.is_empty(),
            CommitKind::SnapshotAfterReset => {
                self.changes.extend(self.own_keys.drain().map(|key| (key, None)));
                self.may_have_strays |= !mem::replace(&mut self.has_had_snapshot, true);
            }
        }
        self.is_due |=
            !mem::replace(&mut self.has_begun, true) || *kind != CommitKind::Changes || !batch.is_empty();
        for write in batch.iter() {
            self.summary.records += 1;
            self.summary.removals =
                self.summary.removals.map(|count| count + u64::from(write.value.is_none()));
            match write.value {
                _ if self.options.replace => {}
                Some(_) => _ = self.own_keys.insert(write.key.to_vec()),
                None => _ = self.own_keys.remove(write.key),
            }
            match write.value {
                None if self.replaces => self.changes.remove(write.key),
                value => self.changes.insert(write.key.to_vec(), value.map(<[u8]>::to_vec)),
            };
        }
    }

    /// Writes the changes as one batch.
    fn write(&mut self, table: &Table) -> Result<()> {
        let dry_run = self.options.dry_run;
        if !mem::take(&mut self.is_due) {
            return Ok(());
        }
        if mem::take(&mut self.may_have_strays)
            && let Some(key) = first_key(table, |key| !self.changes.contains_key(key))?
        {
            return Err(invalid(message!(
                "the stream was reset, and the table has rows that it has not named, such as ",
                quoted(key),
                ", which may be stale; use ",
                Setting::Replace,
                " to make the table equal to the stream"
            )));
        }
        let changes = mem::take(&mut self.changes);
        if mem::take(&mut self.replaces) {
            self.replace(table, changes, dry_run)?;
            self.has_passed_guards = true;
        } else if !dry_run {
            let mut batch = Batch::new();
            for (key, value) in changes {
                match value {
                    Some(value) => batch.put(key, value),
                    None => batch.delete(key),
                };
            }
            table.write(&batch)?;
        }
        Ok(())
    }

    fn replace(&self, table: &Table, rows: BTreeMap<Vec<u8>, Option<Vec<u8>>>, dry_run: bool) -> Result<()> {
        let allow_mass_removal = self.options.allow_mass_removal
            || self.has_passed_guards
            || first_key(table, |_| true)?.is_none();
        // A leader with the same source has written only keys that this stream has named too.
        if self.started_empty
            && !allow_mass_removal
            && first_key(table, |key| !rows.contains_key(key))?.is_some()
        {
            return Err(invalid(message!(
                "the stream starts with no rows. If it comes from ",
                Setting::ChangesOnly,
                " or ",
                Setting::Resume,
                ", leave out ",
                Setting::Replace,
                "; if its source is empty, confirm with ",
                Setting::AllowMassRemoval
            )));
        }
        let rows = rows.into_iter().filter_map(|(key, value)| Some((Bytes::from(key), Bytes::from(value?))));
        let rows: Arc<[_]> = rows.collect();
        let read = || {
            let rows = Arc::clone(&rows);
            Rows::from_pairs((0..rows.len()).map(move |index| rows[index].clone()))
        };
        replace::apply(table, read(), ReplaceOptions { dry_run, allow_mass_removal }, || Ok(read())).map(drop)
    }

    /// Drops each delete whose row is not in the table, once it is too old for a lagging leader to insert that row.
    /// `removed_at` has when each was first seen here.
    fn forget_removals(
        &mut self,
        table: &Table,
        removed_at: &mut HashMap<Vec<u8>, i64>,
        now: i64,
    ) -> Result<()> {
        removed_at.retain(|key, _| self.changes.get(key) == Some(&None));
        let mut due = Vec::new();
        for (key, _) in self.changes.iter().filter(|(_, value)| value.is_none()) {
            if *removed_at.entry(key.clone()).or_insert(now) + LAG_MS <= now {
                due.push(key.clone());
            }
        }
        let has_table = !due.is_empty() && standby::exists(table)?;
        for key in due {
            if !has_table || table.get_row(&key)?.is_none() {
                self.changes.remove(&key);
            }
        }
        Ok(())
    }
}

/// The first key of the table as it is now that `is_wanted`.
fn first_key(table: &Table, is_wanted: impl Fn(&[u8]) -> bool) -> Result<Option<Vec<u8>>> {
    let mut rows = match table.catch_up().and_then(|()| table.scan(Scan::all())) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        rows => rows?,
    };
    while let Some((key, _)) = rows.next_row()? {
        if is_wanted(key) {
            return Ok(Some(key.to_vec()));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    #[test]
    fn a_standby_forgets_the_deletes_that_the_leader_has_made() {
        let (table, options) = (Store::in_memory().table("t").unwrap(), ImportOptions::default());
        table.put("left", "1").unwrap();
        let (mut mirror, mut batch, mut removed_at) = (Mirror::new(&options), Batch::new(), HashMap::new());
        batch.delete("gone").delete("left");
        mirror.add(&Commit { kind: CommitKind::Changes, batch, offset: 0 });
        mirror.forget_removals(&table, &mut removed_at, 0).unwrap();
        assert_eq!(mirror.changes.len(), 2);
        mirror.forget_removals(&table, &mut removed_at, LAG_MS).unwrap();
        assert_eq!(Vec::from_iter(mirror.changes.keys()), [b"left"]);
    }
}
