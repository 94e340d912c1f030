//! The state of a stored view on disk, as docs/formats/views.md gives it. Many processes read it, and one at a time
//! writes it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use keyfold_index::{Run, Spill};
use keyfold_log::{Files, Position, random_id};
use keyfold_runtime::check_cancelled;
use keyfold_table::{Error, Result};
use keyfold_wire::{Reader, frame, varint};

use crate::state::SavedState;

const MANIFEST: &str = "manifest";
/// The magic, and the version.
const OPENING: &[u8] = b"keyfold-view\x01";
/// A run up to this size is kept in the manifest, which spares it a file and two syncs.
const MOST_INLINE: u64 = 16 << 10;

/// A run that may turn out so small is built in memory.
const MOST_IN_MEMORY: u64 = 4 * MOST_INLINE;

pub(super) type WriteRun<'a> = &'a mut dyn FnMut(Spill) -> Result<Run>;

/// A stored query at one state of its tables.
pub(super) struct Checkpoint {
    /// Where the view's log ended when it had just the query's result.
    pub(super) logged: Position,
    /// All that the query keeps outside its states.
    pub(super) fields: Vec<u8>,
    pub(super) states: Vec<SavedState>,
}

/// The checkpoints of one plan.
pub(super) struct Checkpoints {
    path: PathBuf,
    files: Files,
    fingerprint: u64,
    /// The runs of the last that was loaded or stored, and the ids of their files.
    named: Vec<(Run, u64)>,
}

impl Checkpoints {
    pub(super) fn new(path: PathBuf, files: Files, fingerprint: u64) -> Self {
        Self { path, files, fingerprint, named: Vec::new() }
    }

    /// One that is missing, damaged, of another version or of another plan is as good as none.
    pub(super) fn load(&mut self) -> Option<Checkpoint> {
        let mut manifest = fs::read(self.path.join(MANIFEST)).ok()?;
        loop {
            self.named.clear();
            if let Ok(checkpoint) = self.decode(&manifest) {
                return Some(checkpoint);
            }
            // Another process may have merged a run away since the manifest was read.
            manifest = fs::read(self.path.join(MANIFEST)).ok().filter(|later| *later != manifest)?;
        }
    }

    fn decode(&mut self, manifest: &[u8]) -> Result<Checkpoint> {
        let foreign = || Error::invalid("it is another checkpoint");
        let mut reader =
            Reader::new(frame::read(&mut Reader::new(manifest.strip_prefix(OPENING).ok_or_else(foreign)?))?);
        if reader.varint()? != self.fingerprint {
            return Err(foreign());
        }
        let (logged, fields, mut states) =
            (Position::decode(&mut reader)?, reader.bytes()?.into(), Vec::new());
        for _ in 0..reader.count()? {
            let seed = reader.varint()?;
            let runs = (0..reader.count()?).map(|_| self.decode_run(&mut reader)).collect::<Result<_>>()?;
            states.push(SavedState { seed, runs });
        }
        Ok(Checkpoint { logged, fields, states })
    }

    fn decode_run(&mut self, reader: &mut Reader<'_>) -> Result<Run> {
        let len = reader.varint()?;
        if len <= MOST_INLINE {
            return Ok(Run::from_bytes(reader.take(len as usize)?.to_vec())?);
        }
        let id = reader.varint()?;
        let run = Some(map(&self.run_path(id))?).filter(|run| run.size() == len);
        let run = run.ok_or_else(|| Error::invalid("a run has the wrong length"))?;
        self.named.push((run.clone(), id));
        Ok(run)
    }

    /// Makes the checkpoint that `save` gives the one that is there, unless another process is storing one. Only runs
    /// that have no file yet are written.
    pub(super) fn store(&mut self, save: impl FnOnce(WriteRun<'_>) -> Result<Checkpoint>) -> Result<()> {
        self.files.create_dir(&self.path)?;
        let lock = File::open(&self.path)?;
        if lock.try_lock().is_err() {
            return Ok(());
        }
        let checkpoint = &save(&mut |spill| self.write_run(spill))?;
        let mut named = Vec::new();
        for run in
            checkpoint.states.iter().flat_map(|state| &state.runs).filter(|run| run.size() > MOST_INLINE)
        {
            named.push((run.clone(), self.store_run(run)?));
        }
        self.named = named;
        self.files.replace(&self.path.join(MANIFEST), &self.encode(checkpoint))?;
        let kept = self.named.iter().map(|&(_, id)| self.run_path(id)).chain([self.path.join(MANIFEST)]);
        let kept = Vec::from_iter(kept);
        for path in
            fs::read_dir(&self.path)?.flatten().map(|entry| entry.path()).filter(|path| !kept.contains(path))
        {
            // Readers keep what they have mapped. What stays is tried again after the next checkpoint.
            let _ = self.files.remove(&path);
        }
        Ok(())
    }

    fn write_run(&mut self, spill: Spill) -> Result<Run> {
        if spill.size() <= MOST_IN_MEMORY {
            return Ok(Run::from_bytes(spill.write_to(Vec::new())?)?);
        }
        let id = random_id();
        spill.write_to(self.files.draft(&self.run_path(id))?)?.publish()?;
        map(&self.run_path(id)).inspect(|run| self.named.push((run.clone(), id)))
    }

    /// The id of a file that has `run`.
    fn store_run(&self, run: &Run) -> Result<u64> {
        // Another process's checkpoint may have deleted its file.
        if let Some(id) = self.id_of(run).filter(|&id| self.run_path(id).exists()) {
            return Ok(id);
        }
        let id = random_id();
        let mut draft = self.files.draft(&self.run_path(id))?;
        for part in run.as_bytes().chunks(4 << 20) {
            check_cancelled()?;
            draft.append(part)?;
            run.unmap(part, part);
        }
        Ok(draft.publish().map(|()| id)?)
    }

    fn encode(&self, Checkpoint { logged, fields, states }: &Checkpoint) -> Vec<u8> {
        let mut out = OPENING.to_vec();
        frame::put(&mut out, |out| {
            varint::put(out, self.fingerprint);
            logged.encode(out);
            varint::put_bytes(out, fields);
            varint::put(out, states.len() as u64);
            for SavedState { seed, runs } in states {
                [*seed, runs.len() as u64].into_iter().for_each(|number| varint::put(out, number));
                for run in runs {
                    varint::put(out, run.size());
                    match self.id_of(run) {
                        Some(id) => varint::put(out, id),
                        None => out.extend_from_slice(run.as_bytes()),
                    }
                }
            }
        });
        out
    }

    /// Has the next process build the view afresh.
    pub(super) fn discard(&self) {
        let _ = self.files.remove(&self.path.join(MANIFEST));
    }

    fn id_of(&self, run: &Run) -> Option<u64> {
        self.named.iter().find(|(known, _)| known.ptr_eq(run)).map(|&(_, id)| id)
    }

    fn run_path(&self, id: u64) -> PathBuf {
        self.path.join(format!("{id:016x}.run"))
    }
}

#[expect(unsafe_code, reason = "a view's state may be larger than memory")]
fn map(path: &Path) -> Result<Run> {
    // SAFETY: the file is keyfold's own, in a private folder. It gets its name only once it is whole, and
    // is then never opened for writing.
    Ok(unsafe { Run::map(path) }?)
}
