//! Immutable runs. `docs/formats/run.md` gives the layout.

mod blocks;
mod buckets;
mod builder;
mod cursor;
mod directory;
mod entry;
mod heads;
mod lookup;
mod mapped;
mod memory;

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blocks::Blocks;
pub(crate) use blocks::Damage;
pub use builder::{Markers, RunBuilder};
use bytes::Bytes;
pub(crate) use cursor::RunWalk;
use directory::{Directory, Refusal, Section};
use entry::Entry;
use heads::Heads;
pub(crate) use lookup::Probe;
use memory::Mapping;

use crate::{BATCH, Error, KeyRange, Result, key};

/// The most entries that share one restart.
const RESTART_INTERVAL: usize = 16;

/// Sorted entries that never change, read in place from a file or from memory. Clones share them.
///
/// Opening checks only the end of the file. Each block is checked when it is first read, so any
/// read can report [`Error::Damaged`].
#[derive(Clone)]
pub struct Run(Arc<RunData>);

struct RunData {
    blocks: Blocks,
    directory: Directory,
    mapping: Option<Mapping>,
    name: PathBuf,
}

impl Run {
    /// Reads the file at `path` into memory, after which anything may happen to the file.
    /// [`map`](Self::map) takes neither time nor memory in proportion to it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_named_file(File::open(path).map_err(cannot_open(path))?, path)
    }

    /// Like [`open`](Self::open), for a file that is open already.
    pub fn from_file(file: File) -> Result<Self> {
        Self::from_named_file(file, "an unnamed run file")
    }

    /// Like [`from_file`](Self::from_file). Errors call the file `name`.
    pub fn from_named_file(mut file: File, name: impl Into<PathBuf>) -> Result<Self> {
        let (name, mut bytes) = (name.into(), Vec::new());
        let mut read = || {
            let len = file.metadata()?.len();
            bytes.try_reserve_exact(len.try_into().unwrap_or(usize::MAX))?;
            file.rewind()?;
            (&file).take(len).read_to_end(&mut bytes)
        };
        read().map_err(cannot_open(&name))?;
        Self::new(bytes.into(), None, name)
    }

    /// Reads a run that is in memory.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        Self::new(bytes.into(), None, "a run in memory".into())
    }

    fn new(bytes: Bytes, mapping: Option<Mapping>, name: PathBuf) -> Result<Self> {
        match directory::open(bytes) {
            Ok((blocks, directory)) => Ok(Self(Arc::new(RunData { blocks, directory, mapping, name }))),
            Err(Refusal::Damaged(damage)) => Err(damaged(&name, damage)),
            Err(Refusal::NewerVersion(version)) => Err(Error::NewerVersion { file: name, version }),
        }
    }

    /// The number of entries, markers included.
    pub fn len(&self) -> u64 {
        self.sections().iter().map(|section| section.entries as u64).sum()
    }

    /// Whether it has neither values nor markers.
    pub fn is_empty(&self) -> bool {
        self.sections().is_empty()
    }

    /// The number of removal markers.
    pub fn markers(&self) -> u64 {
        self.0.directory.markers
    }

    /// The length of its file.
    pub fn size(&self) -> u64 {
        self.blocks().unchecked().len() as u64
    }

    /// Its file, unchecked. A copy is the same run, with the same damage if there is any.
    pub fn as_bytes(&self) -> &[u8] {
        self.blocks().unchecked()
    }

    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<&[u8]>> {
        self.entry(key.as_ref()).map(Option::flatten)
    }

    /// Like [`get`](Self::get), but a marker is `Some(None)`.
    #[inline]
    pub fn entry(&self, key: &[u8]) -> Result<Option<Option<&[u8]>>> {
        self.find(key, self.probe(key, None))
    }

    /// The value of each of `keys`. On a large run this is faster than a `get` for each, since the
    /// waits for memory overlap.
    pub fn get_batch<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Option<&[u8]>>> {
        let mut values = Vec::with_capacity(keys.len());
        for keys in keys.chunks(BATCH) {
            let mut entries = [None; BATCH];
            Self::fill_entries(std::slice::from_ref(self), keys, &[None; BATCH], &mut entries)?;
            values.extend(entries[..keys.len()].iter().map(|entry| entry.flatten()));
        }
        Ok(values)
    }

    /// Checks every byte of the run against its checksums, even those that were checked before.
    pub fn verify(&self) -> Result<()> {
        self.verify_in_steps().collect()
    }

    /// Like [`verify`](Self::verify), but each step of the iterator checks a few MiB, so that the caller can stop.
    pub fn verify_in_steps(&self) -> impl Iterator<Item = Result<()>> {
        let steps = self.blocks().check_all();
        steps.map(|step| step.map(|checked| self.release(checked)).map_err(|damage| self.error(damage)))
    }

    /// Whether one is a clone of the other.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether a clone of it, or a cursor over it, is alive.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// The error for a `value` of the run that makes no sense to its reader.
    #[cold]
    pub fn damage_at(&self, value: &[u8], reason: &'static str) -> Error {
        self.error(Damage { offset: self.offset_of(value).unwrap_or(0), reason })
    }

    /// Takes its values from `first` to `last` out of the process's resident memory. They can still be read.
    pub fn unmap(&self, first: &[u8], last: &[u8]) {
        if let (Some(start), Some(end)) = (self.offset_of(first), self.offset_of(last)) {
            self.release(start..end + last.len());
        }
    }

    fn offset_of(&self, value: &[u8]) -> Option<usize> {
        self.blocks().unchecked().element_offset(value.first()?)
    }

    /// False if `range` is empty, or lies before its first key or after its last.
    #[inline]
    pub fn may_have(&self, range: &KeyRange) -> bool {
        let starts_in_time = |first: &Section| range.end().is_none_or(|end| *first.first_key < *end);
        *range.start() <= *self.0.directory.last_key
            && self.sections().first().is_some_and(starts_in_time)
            && !range.is_empty()
    }

    /// How many entries are in `range`, give or take a few dozen. It takes about one search.
    pub fn estimate(&self, range: &KeyRange) -> Result<u64> {
        if !self.may_have(range) {
            return Ok(0);
        }
        let directory = &self.0.directory;
        let last = range.end().map_or(self.sections().len() - 1, |end| directory.section_of(end));
        let in_section = |section: &Section| {
            let first = self.restarts_below(section, range.start())?;
            let end = match range.end().filter(|end| **end <= *directory.last_key) {
                Some(end) if first < section.restarts && self.restart_key(section, first)? >= end => first,
                Some(end) => self.restarts_below(section, end)?,
                None => section.restarts,
            };
            Ok(end.saturating_sub(first) as u64 * section.entries as u64 / section.restarts as u64)
        };
        let sections = self.sections().get(directory.section_of(range.start())..=last).unwrap_or_default();
        sections.iter().map(in_section).sum::<Result<u64, Damage>>().map_err(|damage| self.error(damage))
    }

    /// About `count` keys, spread evenly over `range`, each with the number of entries that it
    /// stands for.
    pub(crate) fn sample(
        &self,
        range: &KeyRange,
        count: usize,
        samples: &mut Vec<(Vec<u8>, f64)>,
    ) -> Result<()> {
        let mut sample = || {
            let mut spans = Vec::new();
            for section in self.sections() {
                let end =
                    range.end().map_or(Ok(section.restarts), |end| self.restarts_below(section, end))?;
                spans.push((section, self.restarts_below(section, range.start())?..end));
            }
            let step = (spans.iter().map(|(_, span)| span.len()).sum::<usize>() / count).max(1);
            for (section, span) in spans {
                for at in span.clone().step_by(step) {
                    let entries =
                        (step.min(span.end - at) * section.entries) as f64 / section.restarts as f64;
                    samples.push((self.restart_key(section, at)?.to_vec(), entries));
                }
            }
            Ok(())
        };
        sample().map_err(|damage| self.error(damage))
    }

    #[inline]
    fn restart_key(&self, section: &Section, at: usize) -> Result<&[u8], Damage> {
        let entry = Entry::read(self.blocks(), section.restart_offset(self.blocks(), at)?)?;
        entry.key(self.blocks()).map(|[_, whole]| whole)
    }

    /// How many of the section's restarts have a key below `key`.
    fn restarts_below(&self, section: &Section, key: &[u8]) -> Result<usize, Damage> {
        if key <= &section.first_key[..] {
            return Ok(0);
        }
        if section.buckets == 0 {
            let heads = section.heads.get_or_init(|| {
                let next = self.sections().iter().find(|next| next.start > section.start);
                let last = next.map_or(&self.0.directory.last_key, |next| &next.first_key);
                Heads::new(&section.first_key, last, section.restarts)
            });
            return heads.count_below(key, |at| self.restart_key(section, at));
        }
        let (mut low, mut high) = (0, section.restarts);
        while low < high {
            let middle = low.midpoint(high);
            // Whichever way this step goes, the next one's key is on its way.
            for next in [low.midpoint(middle), (middle + 1).midpoint(high)] {
                self.prefetch(section.restart_offset(self.blocks(), next)?, 128);
            }
            if key::compare(self.restart_key(section, middle)?, key).is_lt() {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// Unmaps the part of `range` that is in the file.
    #[inline]
    fn release(&self, range: Range<usize>) {
        let range = range.start..range.end.min(self.blocks().unchecked().len());
        if let Some(mapping) = self.0.mapping.as_ref().filter(|_| !range.is_empty()) {
            mapping.release(range);
        }
    }

    #[inline(always)]
    fn blocks(&self) -> &Blocks {
        &self.0.blocks
    }

    #[inline(always)]
    fn sections(&self) -> &[Section] {
        &self.0.directory.sections
    }

    pub(crate) fn error(&self, damage: Damage) -> Error {
        damaged(&self.0.name, damage)
    }
}

fn cannot_open(name: &Path) -> impl FnOnce(io::Error) -> Error {
    |source| Error::Open { file: name.into(), source }
}

#[cold]
fn damaged(name: &Path, Damage { offset, reason }: Damage) -> Error {
    Error::Damaged { file: name.into(), offset: offset as u64, reason }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("name", &self.0.name).field("len", &self.len()).finish()
    }
}
