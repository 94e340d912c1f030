//! Four of TPC-H's queries, one at a time, beside differential-dataflow. Each side finishes a batch before it gets the next.

mod dataflows;
mod differential;
mod ours;
mod rows;
mod workload;

use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::{Result, ensure};
use foldhash::fast::FixedState;
use keyfold_benches::{Line, Report, Sample};
use serde_json::{Map, Value};

use self::differential::Form;
use self::workload::{Data, Workload};
use crate::memory::MIB;

const QUERIES: [usize; 4] = [3, 5, 10, 18];
const UNIT: &str = "thousand orders/s";
/// The forms and the numbers of workers that differential-dataflow is tried with.
const PEERS: [(Form, usize); 4] = [(Form::Json, 1), (Form::Json, 2), (Form::Structs, 1), (Form::Structs, 2)];

/// One side's run of a workload.
struct Outcome {
    seconds: f64,
    /// What is freed when the query ends, after the last batch.
    heap_bytes: f64,
    /// For the first rows and then for each batch, the sum of the `digest`s of the rows that came and went.
    digests: Vec<u64>,
}

/// A hash of a result row that does not depend on how it is spelt, times its weight.
fn digest(row: &[u8], weight: i64) -> Result<u64> {
    let mut row: Map<String, Value> = serde_json::from_slice(row)?;
    for cell in row.values_mut() {
        if let Some(number) = cell.as_f64() {
            *cell = rows::Decimal::from(number).0.into();
        }
    }
    Ok(FixedState::default().hash_one(row).wrapping_mul(weight as u64))
}

pub fn run(report: &mut Report) -> Result<()> {
    let options = report.options.clone();
    let numbers = Vec::from_iter(QUERIES.into_iter().filter(|&number| options.wants_query(number)));
    if numbers.is_empty() {
        return Ok(());
    }
    let data = Arc::new(Data::new(options.scale.unwrap_or(if options.quick { 0.02 } else { 0.1 }))?);
    for number in numbers {
        for (batch_len, batches) in [(1, 10_000), (1000, 100)] {
            let batches = if options.quick { batches / 10 } else { batches };
            let workload = Arc::new(Workload::new(&data, number, batch_len, batches)?);
            compare(report, &format!("TPC-H {number} live, batches of {batch_len}"), &workload)?;
        }
    }
    Ok(())
}

fn compare(report: &mut Report, work: &str, workload: &Arc<Workload>) -> Result<()> {
    let (mut ours, mut theirs) = (Vec::new(), PEERS.map(|_| Vec::new()));
    for _ in 0..report.options.runs(3) {
        let outcome = ours::run(workload)?;
        for ((form, workers), runs) in PEERS.into_iter().zip(&mut theirs) {
            let peer = differential::run(workload, form, workers)?;
            let wrong = outcome.digests.iter().zip(&peer.digests).position(|(ours, theirs)| ours != theirs);
            ensure!(outcome.digests == peer.digests, "{work}: the results differ at commit {wrong:?}");
            runs.push(peer);
        }
        ours.push(outcome);
    }

    let orders = workload.batches.iter().map(Vec::len).sum::<usize>() as f64;
    let rate = |runs: &[Outcome]| Sample::of(runs.iter().map(|run| orders / run.seconds / 1e3));
    let heap = |runs: &[Outcome]| Sample::of(runs.iter().map(|run| run.heap_bytes / MIB));
    let peers = |wanted: Form, figure: &dyn Fn(&[Outcome]) -> Sample| {
        let runs = PEERS.into_iter().zip(&theirs).filter(|((form, _), _)| *form == wanted);
        Vec::from_iter(runs.map(|((form, workers), runs)| {
            let form = if form == Form::Json { "JSON" } else { "structs" };
            let workers = if workers == 1 { "one worker" } else { "two workers" };
            (format!("differential-dataflow on {form}, {workers}"), figure(runs))
        }))
    };
    report.add(Line::rate(work, UNIT, rate(&ours)).beside_best(peers(Form::Json, &rate)).target(2.0));
    report.add(Line::rate(work, UNIT, rate(&ours)).beside_best(peers(Form::Structs, &rate)));
    let alone = orders / ours::write_alone(workload)? / 1e3;
    report.add(Line::rate(work, UNIT, rate(&ours)).beside("its commits with no query (the limit)", alone));
    let memory = Line::cost(format!("{work}: heap"), "MiB", heap(&ours));
    report.add(memory.beside_best(peers(Form::Json, &heap)).target(2.0));
    Ok(())
}
