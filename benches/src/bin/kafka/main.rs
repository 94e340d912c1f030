//! Folding a topic beside a consumer that discards it, and importing beside a bare producer.
//!
//! The suite starts a broker of its own, unless `KEYFOLD_TEST_BROKER` names one. The broker shares the machine.

mod peer;
mod workload;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Result, ensure};
use keyfold_benches::{Line, Report, Sample, seconds};
use keyfold_broker::{ADDRESS_VARIABLE, Broker, Setup};
use keyfold_kafka::{KafkaOptions, KafkaStore};
use keyfold_log::{LogStore, Settings};
use keyfold_table::{LiveTable, Scan, TableOptions};

use crate::workload::Workload;

const TARGET: f64 = 0.8;
const RATE: &str = "million records/s";

fn main() -> Result<ExitCode> {
    let mut report = Report::start();
    let (address, _broker) = match std::env::var(ADDRESS_VARIABLE) {
        Ok(address) => (address, None),
        Err(_) => {
            // Otherwise each run competes with the writing back of topics that earlier runs have dropped.
            let properties = "log.segment.delete.delay.ms=0\n".into();
            let broker = Broker::start(&Setup { full_speed: true, properties, ..Setup::default() })?;
            (broker.address(), Some(broker))
        }
    };
    let records = if report.options.quick { 2_000_000 } else { 10_000_000 };
    let suite = Suite { store: KafkaStore::connect(&address, KafkaOptions::default())?, address };
    for (keys, partitions) in [(records / 100, 8), (records, 1), (records, 8)] {
        let name = format!("fold {records} records of {keys} keys, {partitions} partitions");
        if report.options.wants(&name) {
            suite.fold(&mut report, name, &Workload::new(records, keys), partitions)?;
        }
    }
    let name = format!("import {} CSV rows, 8 partitions", records / 2);
    if report.options.wants(&name) {
        suite.import(&mut report, name, &Workload::new(records / 2, records / 2))?;
    }
    if report.options.wants("one-shot") {
        suite.one_shot(&mut report)?;
    }
    Ok(report.finish())
}

struct Suite {
    address: String,
    store: KafkaStore,
}

impl Suite {
    /// Runs `work` on a new topic that the cleaner leaves alone.
    fn with_topic<T>(&self, partitions: u32, work: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let topic = format!("bench-{:08x}", fastrand::u32(..));
        let keep_history = Some(Duration::from_secs(3600));
        self.store.create(
            &topic,
            &Settings { partitions: Some(partitions), keep_history, ..Settings::default() },
        )?;
        let outcome = work(&topic);
        self.store.remove(&topic)?;
        outcome
    }

    /// The seconds from connecting until the table can be read, with default options and no checkpoint yet.
    fn time_fold(&self, topic: &str, workload: &Workload) -> Result<f64> {
        let cache = tempfile::tempdir()?;
        let (time, table) = seconds(|| {
            let options = KafkaOptions { cache: Some(cache.path().into()), ..KafkaOptions::default() };
            let store = KafkaStore::connect(&self.address, options)?;
            anyhow::Ok(LiveTable::open(&store, store.open(topic)?, &TableOptions::default())?)
        });
        let snapshot = table.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?.snapshot()?;
        ensure!(snapshot.count(&Scan::default())? == workload.keys as u64, "the fold has the wrong rows");
        for (key, value) in workload.records().skip(workload.len() - workload.keys).step_by(97) {
            ensure!(snapshot.get(key)?.is_some_and(|row| row.value == value), "the fold has a wrong value");
        }
        Ok(time)
    }

    fn fold(&self, report: &mut Report, name: String, workload: &Workload, partitions: u32) -> Result<()> {
        self.with_topic(partitions, |topic| {
            peer::produce(&self.address, topic, workload)?;
            let theirs = || peer::consume(&self.address, topic, partitions, workload.len());
            compare(report, name, workload, || self.time_fold(topic, workload), "rdkafka consumer", theirs)
        })
    }

    /// The whole command, from a file, beside a producer whose records are ready in memory.
    fn import(&self, report: &mut Report, name: String, workload: &Workload) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (file, program) = (folder.path().join("rows.csv"), report.options.keyfold.clone());
        workload.write_csv(&file)?;
        let ours = || {
            self.with_topic(8, |topic| {
                let arguments = ["import", topic, "rows.csv", "--key", "id"];
                let time = self.time_command(&program, folder.path(), &arguments)?.0;
                self.time_fold(topic, workload).map(|_| time)
            })
        };
        let theirs = || self.with_topic(8, |topic| peer::produce(&self.address, topic, workload));
        compare(report, name, workload, ours, "rdkafka producer", theirs)
    }

    fn one_shot(&self, report: &mut Report) -> Result<()> {
        let (folder, program) = (tempfile::tempdir()?, report.options.keyfold.clone());
        self.with_topic(8, |topic| {
            for (arguments, answer) in [(&["put", topic, "k", "v"][..], ""), (&["get", topic, "k"], "v\n")] {
                let times = (0..21).map(|_| {
                    let (time, printed) = self.time_command(&program, folder.path(), arguments)?;
                    ensure!(printed == answer.as_bytes(), "{arguments:?} gave a wrong answer");
                    Ok(time * 1e3)
                });
                let times = Sample::of(times.collect::<Result<Vec<_>>>()?);
                report.add(Line::cost(format!("one-shot `keyfold {}`", arguments[0]), "ms", times));
            }
            Ok(())
        })
    }

    fn time_command(&self, program: &Path, folder: &Path, arguments: &[&str]) -> Result<(f64, Vec<u8>)> {
        let mut command = Command::new(program);
        command.args(["--store", &format!("kafka://{}", self.address), "--cache", "cache"]).args(arguments);
        let (time, output) = seconds(|| command.current_dir(folder).output());
        let output = output?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok((time, output.stdout))
    }
}

/// Runs the two in turns. Each gives the seconds that it took.
fn compare(
    report: &mut Report,
    name: String,
    workload: &Workload,
    ours: impl Fn() -> Result<f64>,
    peer: &str,
    theirs: impl Fn() -> Result<f64>,
) -> Result<()> {
    let rate = |time: f64| workload.len() as f64 / time / 1e6;
    let runs = (0..report.options.runs(5)).map(|_| Ok((rate(theirs()?), rate(ours()?))));
    let (theirs, ours): (Vec<_>, Vec<_>) = runs.collect::<Result<_>>()?;
    report.add(Line::rate(name, RATE, Sample::of(ours)).beside(peer, Sample::of(theirs)).target(TARGET));
    Ok(())
}
