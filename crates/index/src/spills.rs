//! Sorted runs on temporary files.

use std::path::PathBuf;

use crate::{Cursor, Error, Markers, Result, Run, RunBuilder, TempFile};

/// So many runs of one size are merged into one, which bounds how many are open.
const FAN_IN: usize = 32;

/// The sorted runs that a job has had no memory for, to be read by [`Cursor::merge_all`].
///
/// Their files have no names, so nothing is left behind however the process ends.
pub struct Spills {
    directory: PathBuf,
    /// Oldest first, each with the number of merges that it has been through.
    runs: Vec<(u32, Run)>,
}

impl Spills {
    /// Spills that go into `directory`.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), runs: Vec::new() }
    }

    /// Whether nothing has been spilled.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Starts a run for [`push`](Self::push). Its keys may repeat, so it is fit only to be read whole.
    pub fn builder(&self) -> Result<RunBuilder<TempFile>> {
        let file = TempFile::new_in(&self.directory);
        file.map(RunBuilder::with_repeats)
            .map_err(|source| Error::Open { file: self.directory.clone(), source })
    }

    /// Finishes a run and adds it. If that fails, the spills hold what they held before.
    pub fn push(&mut self, builder: RunBuilder<TempFile>) -> Result<()> {
        let (mut merges, mut run) = (0, Run::from_temp_file(builder.finish()?)?);
        let mut kept = &self.runs[..];
        while let Some((older, peers)) = kept.split_last_chunk::<{ FAN_IN - 1 }>()
            && peers[0].0 == merges
        {
            let mut builder = self.builder()?;
            builder.extend(
                Cursor::merge_all(peers.iter().map(|(_, run)| run.clone()).chain([run])),
                Markers::Keep,
            )?;
            (merges, run, kept) = (merges + 1, Run::from_temp_file(builder.finish()?)?, older);
        }
        self.runs.truncate(kept.len());
        self.runs.push((merges, run));
        Ok(())
    }

    /// The runs, oldest first.
    pub fn into_runs(self) -> Vec<Run> {
        self.runs.into_iter().map(|(_, run)| run).collect()
    }
}
