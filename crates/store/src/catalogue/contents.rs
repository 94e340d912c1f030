//! The catalogue's records, folded.
//!
//! Kafka has no conditional append, so the order of the log settles races. A change is a record with a key of its
//! own and the next revision of its table's entry. Of two with one revision the first counts, and the writer of the
//! second reads that it lost, and tries again.

use foldhash::{HashMap, HashSet};
use keyfold_formats::quoted;
use keyfold_log::{Batch, random_id};
use keyfold_table::Result;

use super::entry::{Entry, Obstacle};

/// The most records that one change deletes beside its own work.
const MOST_SWEPT: usize = 256;

#[derive(Default)]
pub(super) struct Contents {
    /// The records that count, by the name that starts their keys.
    by_name: HashMap<Box<[u8]>, Vec<Stored>>,
    /// The keys of the records that were superseded or lost a race, and are still in the log.
    obsolete: HashSet<Box<[u8]>>,
    /// The entries, by log id, that an earlier reading had and that this one has not reached. Once it is complete, the
    /// log has lost them, or their tables were dropped.
    missing: HashMap<u128, Stored>,
    /// The keys that this process is writing, and whether each has been found to count.
    pub(super) proposals: HashMap<Vec<u8>, bool>,
}

struct Stored {
    key: Box<[u8]>,
    /// `None` for another kind of record than a table's entry.
    revision: Option<Revision>,
    /// Its revision, if it defines a view.
    view_revision: Option<u64>,
    /// It is decoded only for a table that is used.
    value: Box<[u8]>,
}

#[derive(Clone, Copy)]
struct Revision {
    log_id: u128,
    number: u64,
}

/// The name that a key is about, which is empty for the whole store.
pub(super) fn name_in(key: &[u8]) -> &[u8] {
    &key[..memchr::memchr(b'/', key).unwrap_or(0)]
}

/// Reads `NAME/table/LOG-ID/REVISION/NONCE`.
fn revision_in(key: &[u8]) -> Option<Revision> {
    let mut parts = str::from_utf8(key).ok()?.split('/').skip(1);
    let (kind, log_id, number, _nonce) = (parts.next()?, parts.next()?, parts.next()?, parts.next()?);
    let revision = Revision { log_id: u128::from_str_radix(log_id, 16).ok()?, number: number.parse().ok()? };
    (kind == "table" && revision.number < u64::MAX).then_some(revision)
}

/// Reads `NAME/view/REVISION/NONCE`.
fn view_revision_in(key: &[u8]) -> Option<u64> {
    let mut parts = str::from_utf8(key).ok()?.split('/');
    let (name, kind, number, _nonce) = (parts.next()?, parts.next()?, parts.next()?, parts.next()?);
    number.parse().ok().filter(|&number| kind == "view" && !name.is_empty() && number < u64::MAX)
}

impl Stored {
    fn is_entry_of(&self, log_id: u128) -> bool {
        self.revision.is_some_and(|revision| revision.log_id == log_id)
    }

    fn number(&self) -> u64 {
        self.revision.map(|revision| revision.number).or(self.view_revision).unwrap_or(0)
    }
}

impl Contents {
    pub(super) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(super) fn clear(&mut self) {
        for record in self.by_name.drain().flat_map(|(_, records)| records) {
            if let Some(revision) = record.revision {
                self.missing.entry(revision.log_id).or_insert(record);
            }
        }
        self.obsolete.clear();
    }

    pub(super) fn apply(&mut self, key: &[u8], value: Option<&[u8]>) {
        let Some(value) = value else { return self.delete(key) };
        let (revision, view_revision) = (revision_in(key), view_revision_in(key));
        let new = Stored { key: key.into(), revision, view_revision, value: value.into() };
        if let Some(Revision { log_id, number }) = new.revision
            && self.missing.get(&log_id).is_some_and(|known| known.number() <= number)
        {
            self.missing.remove(&log_id);
        }
        let records = self.by_name.entry(name_in(key).into()).or_default();
        let is_rival = |old: &&mut Stored| {
            old.key == new.key
                || old.view_revision.and(new.view_revision).is_some()
                || new.revision.is_some_and(|it| old.is_entry_of(it.log_id))
        };
        match records.iter_mut().find(is_rival) {
            None => records.push(new),
            Some(old) if old.key == new.key => *old = new,
            Some(old) if old.number() < new.number() => {
                _ = self.obsolete.insert(std::mem::replace(old, new).key)
            }
            Some(_) => {
                self.obsolete.insert(new.key);
                return;
            }
        }
        self.proposals.get_mut(key).into_iter().for_each(|counts| *counts = true);
    }

    fn delete(&mut self, key: &[u8]) {
        self.obsolete.remove(key);
        if let Some(records) = self.by_name.get_mut(name_in(key)) {
            records.retain(|record| *record.key != *key);
            if records.is_empty() {
                self.by_name.remove(name_in(key));
            }
        }
    }

    fn records(&self, name: &str) -> impl Iterator<Item = &Stored> {
        self.by_name.get(name.as_bytes()).into_iter().flatten()
    }

    /// The entry of the table `name` whose log is `log_id`. With no id, that of a table that is yet to be made.
    pub(super) fn entry(&self, name: &str, log_id: Option<u128>) -> Entry {
        let own = self.records(name).find(|record| log_id.is_some_and(|id| record.is_entry_of(id)));
        let lost = log_id.and_then(|id| self.missing.get(&id));
        let mut entry = lost.or(own).map_or_else(Entry::default, |record| Entry::decode(&record.value));
        if lost.is_some() {
            entry.note(Obstacle::Lost);
        }
        let is_foreign = |record: &&Stored| record.revision.is_none() && record.view_revision.is_none();
        for foreign in self.records(name).filter(is_foreign).chain(self.records("")) {
            entry.note(Obstacle::Record(quoted(&foreign.key).to_string()));
        }
        entry
    }

    /// The names with records that differ from `name` only in letter case.
    pub(super) fn namesakes(&self, name: &str) -> Vec<String> {
        let others = self.by_name.keys().filter_map(|other| str::from_utf8(other).ok());
        others.filter(|other| *other != name && other.eq_ignore_ascii_case(name)).map(String::from).collect()
    }

    /// The key for a table's next entry, and the deletes that go with it. The table must be known to have outlived
    /// this reading, since the entries of others with its name are among them.
    pub(super) fn propose(&self, name: &str, log_id: u128) -> (Vec<u8>, Batch) {
        let last = self.records(name).find(|record| record.is_entry_of(log_id)).map_or(0, Stored::number);
        let key = format!("{name}/table/{log_id:032x}/{}/{:016x}", last + 1, random_id());
        (key.into(), self.sweep(name, Some(log_id)))
    }

    /// Deletes some obsolete records, and the entries of all tables called `name` but the one `spared`.
    pub(super) fn sweep(&self, name: &str, spared: Option<u128>) -> Batch {
        let entries =
            self.records(name).filter(|record| record.revision.is_some_and(|it| Some(it.log_id) != spared));
        let mut batch = Batch::new();
        for key in self.obsolete.iter().take(MOST_SWEPT).chain(entries.map(|record| &record.key)) {
            batch.delete(key);
        }
        batch
    }

    pub(super) fn revision(&self, name: &str) -> u64 {
        self.records(name).filter_map(|record| record.revision).fold(0, |sum, it| sum.wrapping_add(it.number))
    }

    fn view_record(&self, name: &str) -> Option<&Stored> {
        self.records(name).find(|record| record.view_revision.is_some())
    }

    /// The definition of the view `name`.
    pub(super) fn view(&self, name: &str) -> Option<&[u8]> {
        self.view_record(name).map(|record| &*record.value)
    }

    /// Those that have any record.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().filter_map(|name| str::from_utf8(name).ok())
    }

    pub(super) fn view_names(&self) -> Vec<String> {
        self.names().filter(|name| self.view(name).is_some()).map(String::from).collect()
    }

    /// The key for the next definition of the view `name`.
    pub(super) fn propose_view(&self, name: &str) -> Vec<u8> {
        let last = self.view_record(name).map_or(0, Stored::number);
        format!("{name}/view/{}/{:016x}", last + 1, random_id()).into()
    }

    /// Deletes every definition of the view `name`, and the one that counts last.
    pub(super) fn sweep_view(&self, name: &str) -> Batch {
        let obsolete = self
            .obsolete
            .iter()
            .filter(|key| name_in(key) == name.as_bytes() && view_revision_in(key).is_some());
        let mut batch = Batch::new();
        obsolete
            .chain(self.view_record(name).map(|record| &record.key))
            .for_each(|key| _ = batch.delete(key));
        batch
    }

    /// The deletes that follow a drop of the table `name`, if any do. Its entry need not be understood, since it goes too.
    pub(super) fn sweep_for_drop(&self, name: &str) -> Result<Option<Batch>> {
        self.entry(name, None).check_writable(name)?;
        Ok(self.records(name).next().map(|_| self.sweep(name, None)))
    }
}

#[cfg(test)]
mod tests {
    use keyfold_table::IndexDefinition;
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    /// In each step one of three writers reads the log and prepares to add an index, or appends what it prepared.
    fn has_just_the_changes_that_counted(steps: Vec<u8>) -> bool {
        let (mut contents, mut log, mut counted) = (Contents::default(), Vec::new(), Vec::new());
        let mut prepared: [Option<(IndexDefinition, Vec<u8>, Batch)>; 3] = Default::default();
        for (number, step) in steps.into_iter().enumerate() {
            let writer = &mut prepared[usize::from(step % 3)];
            let Some((index, key, batch)) = writer.take() else {
                let index = IndexDefinition::new(format!("i{number}"), ["a"]).unwrap();
                let mut entry = contents.entry("t", Some(7));
                entry.definition.indexes.push(index.clone());
                let (key, mut batch) = contents.propose("t", 7);
                batch.put(&key, entry.encode());
                contents.proposals.insert(key.clone(), false);
                *writer = Some((index, key, batch));
                continue;
            };
            for write in batch.iter() {
                contents.apply(write.key, write.value);
                log.retain(|(key, _)| key != write.key);
                log.extend(write.value.map(|value| (write.key.to_vec(), value.to_vec())));
            }
            counted.extend(contents.proposals[&key].then_some(index));
            let mut compacted = Contents::default();
            log.iter().for_each(|(key, value)| compacted.apply(key, Some(value)));
            assert_eq!(contents.entry("t", Some(7)).definition.indexes, counted);
            assert_eq!(compacted.entry("t", Some(7)).definition.indexes, counted);
            assert!(log.len() <= 8, "obsolete records pile up");
        }
        contents.entry("t", Some(8)) == Entry::default()
    }

    #[test]
    fn racing_changes_lose_none_that_was_told_it_counted() {
        let property = has_just_the_changes_that_counted as fn(_) -> bool;
        QuickCheck::new().rng(Gen::from_size_and_seed(60, 1)).tests(200).quickcheck(property);
    }
}
