//! A topic that is kept equal to the join of two others, beside Kafka Streams' foreign-key join.
//!
//! The suite starts a broker of its own, which shares the machine.

mod output;
mod shop;
mod sides;
mod topics;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use keyfold_benches::{Line, PeerProcess, Report, Sample, start_java};
use keyfold_broker::{Broker, Setup};

use crate::output::Output;
use crate::shop::Shop;
use crate::sides::{now_millis, with_keyfold, with_streams};
use crate::topics::Topics;

const TARGET: f64 = 10.0;
const STAGES: [&str; 3] =
    ["from the start", "a fifth of the orders change", "a fifth of the customers change"];

/// The seconds that each stage took.
type Times = [f64; STAGES.len()];

fn main() -> Result<ExitCode> {
    let mut report = Report::start();
    let millions = report.options.scale.unwrap_or(if report.options.quick { 0.1 } else { 1.0 });
    let orders = (millions * 1e6) as usize;
    let properties = "log.segment.delete.delay.ms=0\n".into();
    let broker = Broker::start(&Setup { full_speed: true, properties, ..Setup::default() })?;
    let (address, mut java) = (broker.address(), start_java("streams", "Join")?);

    // This warms the peer's JVM and the broker's.
    run(&address, orders / 2, Some(&mut java))?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..report.options.runs(3) {
        theirs.push(run(&address, orders, Some(&mut java))?);
        ours.push(run(&address, orders, None)?);
    }
    for (stage, name) in STAGES.iter().enumerate() {
        let sample = |runs: &[Times]| Sample::of(runs.iter().map(|times| times[stage]));
        let line = Line::cost(format!("Join {orders} orders into a topic: {name}"), "s", sample(&ours));
        report.add(line.beside("Kafka Streams", sample(&theirs)).target(TARGET));
    }
    Ok(report.finish())
}

/// Times Kafka Streams if it is given, or else keyfold, on new topics.
fn run(address: &str, orders: usize, streams: Option<&mut PeerProcess>) -> Result<Times> {
    let (topics, mut shop) = (Topics::create(address), Shop::new(orders));
    topics.send(&topics.customers, &shop.customers());
    topics.send(&topics.orders, &shop.orders());
    let (mut output, first_join) = (Output::new(&topics, orders)?, shop.joined());
    let stages = |started: i64| {
        let first = output.wait_for(&first_join, orders)? - started;
        let second = follow(&topics, &topics.orders, &shop.advance_orders(), &shop, &mut output)?;
        let third = follow(&topics, &topics.customers, &shop.rename_customers(), &shop, &mut output)?;
        Ok([first, second, third].map(|millis| millis as f64 / 1e3))
    };
    let times = match streams {
        Some(java) => with_streams(java, &topics, stages)?,
        None => with_keyfold(&topics, stages)?,
    };
    output.check_settled()?;
    topics.delete();
    Ok(times)
}

/// The milliseconds from sending the first of `changes` until the output holds the join that `shop` now has.
fn follow(
    topics: &Topics,
    topic: &str,
    changes: &[shop::Record],
    shop: &Shop,
    output: &mut Output,
) -> Result<i64> {
    let wanted = shop.joined();
    let wrong = output.count_wrong(&wanted);
    // For what a side still does after the last stage.
    std::thread::sleep(Duration::from_secs(1));
    let started = now_millis();
    topics.send(topic, changes);
    Ok(output.wait_for(&wanted, wrong)? - started)
}
