//! What the process's other threads are doing, from Linux's `/proc`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::read_to_string;

use anyhow::{Context, Result};

/// Every thread but the main one, at one moment.
pub struct Threads {
    /// The nanoseconds for which each has run.
    nanoseconds: HashMap<OsString, u64>,
    /// True if none is running, or waiting for a core or a disk.
    pub are_asleep: bool,
}

impl Threads {
    pub fn read() -> Result<Self> {
        let (mut nanoseconds, mut are_asleep) = (HashMap::new(), true);
        for entry in std::fs::read_dir("/proc/self/task")? {
            let entry = entry?;
            if entry.file_name() == *std::process::id().to_string() {
                continue;
            }
            let read = |file| read_to_string(entry.path().join(file));
            // It may have just ended.
            let Ok(stat) = read("stat") else { continue };
            let Ok(times) = read("schedstat") else { continue };
            are_asleep &= stat.rsplit_once(") ").is_some_and(|(_, state)| !state.starts_with(['R', 'D']));
            nanoseconds
                .insert(entry.file_name(), times.split(' ').next().context("it has no times")?.parse()?);
        }
        Ok(Self { nanoseconds, are_asleep })
    }

    /// The processor time that they have used since `earlier`.
    pub fn seconds_since(&self, earlier: &Self) -> f64 {
        let used =
            |(id, now): (_, &u64)| now.saturating_sub(earlier.nanoseconds.get(id).copied().unwrap_or(0));
        self.nanoseconds.iter().map(used).sum::<u64>() as f64 / 1e9
    }
}
