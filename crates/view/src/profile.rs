//! Measuring each operator of a run, for `EXPLAIN ANALYZE`.

use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use keyfold_table::{Result, RuntimeFilter};
use parking_lot::Mutex;

use crate::batch::WeightedBatch;
use crate::explain::row_count;
use crate::key_filter::KeyFilter;
use crate::operator::{Arrival, Operator, Sink, StepOutcome, step_into};

/// The operators of a run, each before its inputs.
#[derive(Default)]
pub(crate) struct Profile(Vec<ProfileLine>);

struct ProfileLine {
    text: String,
    depth: usize,
    measures: Arc<Mutex<Measures>>,
}

#[derive(Default)]
pub(crate) struct Measures {
    rows: u64,
    /// What it and its inputs took, without the operators that it gave rows to.
    time: Duration,
    held: usize,
    spilled: usize,
}

impl Profile {
    /// Adds the line of an operator that is about to be opened.
    pub(crate) fn add(&mut self, text: String, depth: usize) -> Arc<Mutex<Measures>> {
        let measures = Arc::default();
        self.0.push(ProfileLine { text, depth, measures: Arc::clone(&measures) });
        measures
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let lines = self.0.iter().enumerate().map(|(index, line)| {
            let below = self.0[index + 1..].iter().take_while(|other| other.depth > line.depth);
            let inputs = below.filter(|other| other.depth == line.depth + 1);
            let inputs_time = inputs.map(|input| input.measures.lock().time).sum();
            let Measures { rows, time, held, spilled } = *line.measures.lock();
            let millis = time.saturating_sub(inputs_time).as_secs_f64() * 1e3;
            let mut text = format!("{}  (gave {} in {millis:.2} ms", line.text, row_count(rows));
            for (verb, bytes) in [("held", held), ("spilled", spilled)].into_iter().filter(|pair| pair.1 > 0)
            {
                _ = write!(text, ", {verb} {}", ByteSize(bytes as u64));
            }
            text + ")"
        });
        lines.collect()
    }
}

/// An operator that is being measured.
pub(crate) struct Measured {
    pub(crate) operator: Box<dyn Operator>,
    pub(crate) measures: Arc<Mutex<Measures>>,
}

impl Operator for Measured {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let mut sinks = Vec::from_iter(sinks.iter_mut().map(|sink| (sink, 0, Duration::ZERO)));
        let started = Instant::now();
        let outcome =
            step_into(&mut *self.operator, &mut sinks, |(sink, rows, time), batch: &WeightedBatch<'_>| {
                let started = Instant::now();
                sink(batch).map(|()| (*rows, *time) = (*rows + batch.len as u64, *time + started.elapsed()))
            });
        // The sinks that were used ran side by side.
        let used = sinks.iter().filter(|(_, rows, _)| *rows > 0).count().max(1);
        let above = sinks.iter().map(|(.., time)| time).sum::<Duration>() / used as u32;
        let (mut measures, (held, spilled)) = (self.measures.lock(), self.operator.state_bytes());
        measures.time += started.elapsed().saturating_sub(above);
        measures.rows += sinks.iter().map(|(_, rows, _)| rows).sum::<u64>();
        (measures.held, measures.spilled) = (measures.held.max(held), measures.spilled.max(spilled));
        outcome
    }

    fn bulk_threads(&self) -> Option<usize> {
        self.operator.bulk_threads()
    }

    fn narrow(&mut self, column: usize, keys: &Arc<KeyFilter>) {
        self.operator.narrow(column, keys);
    }

    fn cut_off(&mut self, column: usize, cutoff: &Arc<dyn RuntimeFilter>) {
        self.operator.cut_off(column, cutoff);
    }
}
