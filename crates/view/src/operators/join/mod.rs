//! Pairs of rows that agree in their keys and pass a residual condition.
//!
//! An inner join is bilinear: a pair weighs the product of its rows' weights, so
//! `Δ(a ⋈ b) = Δa ⋈ b + a ⋈ Δb + Δa ⋈ Δb`. The other kinds add the rows of a side that have a match, or have none.
//!
//! Run once, it is a hash join. It holds one input, tells the other which keys it has, and probes with that one as it
//! comes. If the held input does not fit in memory, both are spilled by the hash of their keys, and each partition is
//! joined in the same way (a Grace join). One that hashing does not make smaller is held a piece at a time.

mod block;
mod build;
mod held;
mod index;
mod keys;
mod matcher;
mod partition;
mod prober;
mod resources;
mod shape;
mod stored;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_rows::Expr;
use keyfold_runtime::check_cancelled;
use keyfold_table::Result;

use self::block::Block;
use self::build::{Build, Built, Pieces};
use self::held::HeldRows;
use self::partition::{BlockScan, Partitioner, rows_in};
use self::prober::Prober;
use self::resources::side_by_side;
use self::shape::{JoinShape, Slot};
use super::select::Select;
use crate::batch::WeightedBatch;
use crate::execution::Execution;
use crate::key_filter::KeyFilter;
use crate::operator::{Arrival, Operator, Sink, StepOutcome, step_with};
use crate::{Join, JoinKind, Origin};

pub(crate) struct HashJoin {
    shape: JoinShape,
    phase: Phase,
    /// The spilled partitions that are yet to be joined.
    spilled: Vec<Partition>,
    threads: Option<usize>,
    most_bytes: usize,
}

enum Phase {
    Building {
        build: Box<Build>,
        probe: Box<dyn Operator>,
    },
    Probing(Probing),
    /// The held input was spilled, and so must the other be.
    Spilling {
        held: Vec<Vec<Block>>,
        probe: Box<dyn Operator>,
        partitioners: Vec<Partitioner>,
    },
    BetweenPartitions,
}

struct Probing {
    held: Box<HeldRows>,
    /// Until it has ended.
    input: Option<Box<dyn Operator>>,
    probers: Vec<Prober>,
}

enum Partition {
    Whole { held: Vec<Block>, probe: Vec<Block> },
    InPieces(Pieces),
}

impl HashJoin {
    /// `inputs` are the left and the right.
    pub(crate) fn new(
        inputs: Vec<Box<dyn Operator>>,
        left_width: usize,
        join: Join,
        origins: Vec<Origin>,
        execution: &Execution,
    ) -> Self {
        let shape = JoinShape::new(join, left_width, origins, execution);
        let Ok([left, right]) = <[_; 2]>::try_from(inputs) else { unreachable!("a join has two inputs") };
        let threads = left.bulk_threads().zip(right.bulk_threads()).map(|(left, right)| left.max(right));
        let (held, probe) = if shape.holds_left { (left, right) } else { (right, left) };
        let project = |input, columns: &[usize]| {
            let values = columns.iter().map(|&column| Expr::Column(column)).collect();
            Box::new(Select::new(input, Expr::TRUE, values, Vec::new(), execution))
        };
        let build = Build::new(&shape, project(held, &shape.held_columns)).into();
        let phase = Phase::Building { build, probe: project(probe, &shape.probe_columns) };
        Self { shape, phase, spilled: Vec::new(), threads, most_bytes: 0 }
    }

    /// Takes a step of the phase, and returns true if that was its last.
    fn work(&mut self, sinks: &mut [Sink<'_>]) -> Result<bool> {
        let shape = &self.shape;
        match &mut self.phase {
            Phase::Building { build, .. } => build.step(shape, sinks.len()),
            Phase::Probing(probing) => probing.step(shape, sinks),
            Phase::Spilling { probe, partitioners, .. } => {
                let takers = partitioners.iter_mut().map(|partitioner| {
                    |batch: &WeightedBatch<'_>| partitioner.add(shape, batch.typed(), 0..batch.len)
                });
                Ok(step_with(&mut **probe, Arrival::Nothing, takers)? == StepOutcome::Commit)
            }
            Phase::BetweenPartitions => Ok(true),
        }
    }

    /// The phase that follows `ended`.
    fn after(&mut self, ended: Phase, threads: usize) -> Result<Phase> {
        let shape = &self.shape;
        Ok(match ended {
            Phase::Building { build, mut probe } => match build.finish(shape)? {
                Built::InMemory(held) if shape.probe_alone.includes(false) => {
                    Probing::of(held, probe, threads)
                }
                Built::InMemory(held) if held.rows.len() == 0 => Phase::BetweenPartitions,
                Built::InMemory(held) => {
                    // A partition is read whole in any case.
                    if probe.bulk_threads().is_some() {
                        narrow_probe(shape, &held, &mut *probe)?;
                    }
                    Probing::of(held, probe, threads)
                }
                Built::Spilled(held, coder) => {
                    let partitioner = |_| Partitioner::new(shape, shape.probe_columns.len(), &coder);
                    Phase::Spilling { held, probe, partitioners: (0..threads).map(partitioner).collect() }
                }
            },
            Phase::Spilling { held, partitioners, .. } => {
                let all_held: usize = held.iter().map(|blocks| rows_in(blocks)).sum();
                for (held, probe) in
                    held.into_iter().zip(Partitioner::finish(shape, partitioners.into_iter())?)
                {
                    if probe.is_empty() && !shape.held_alone.includes(false) {
                        continue;
                    }
                    self.spilled.push(match rows_in(&held) > all_held / 2 {
                        true => Partition::InPieces(Pieces::new(shape, held, probe)),
                        false => Partition::Whole { held, probe },
                    });
                }
                Phase::BetweenPartitions
            }
            Phase::Probing(_) => Phase::BetweenPartitions,
            Phase::BetweenPartitions => match self.spilled.pop() {
                None => Phase::BetweenPartitions,
                Some(Partition::Whole { held, probe }) => Phase::Building {
                    build: Build::new(shape, BlockScan::open(held, false)).into(),
                    probe: BlockScan::open(probe, false),
                },
                Some(Partition::InPieces(mut pieces)) => {
                    let (held, probe) = pieces.next(shape)?;
                    self.spilled.extend((!pieces.is_finished()).then_some(Partition::InPieces(pieces)));
                    Probing::of(held.into(), probe, threads)
                }
            },
        })
    }
}

impl Operator for HashJoin {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        check_cancelled()?;
        let has_ended = self.work(sinks)?;
        self.most_bytes = self.most_bytes.max(match &self.phase {
            Phase::Building { build, .. } => build.most_bytes,
            Phase::Probing(probing) => probing.held.bytes(),
            _ => 0,
        });
        if has_ended {
            let ended = std::mem::replace(&mut self.phase, Phase::BetweenPartitions);
            self.phase = self.after(ended, sinks.len())?;
        }
        let is_finished = matches!(self.phase, Phase::BetweenPartitions) && self.spilled.is_empty();
        Ok(if is_finished { StepOutcome::Commit } else { StepOutcome::Busy })
    }

    fn bulk_threads(&self) -> Option<usize> {
        self.threads
    }

    /// Rows may be left out of an input only if that takes away just the rows that came from them. It would pad their
    /// partners on the other side of an outer join, and would hide a second match from a single join.
    fn narrow(&mut self, column: usize, keys: &Arc<KeyFilter>) {
        let Self { shape, phase: Phase::Building { build, probe }, .. } = self else { return };
        let (place, is_left, own, other) = match shape.output[column] {
            Slot::Held(place) => (place, shape.holds_left, &mut build.input, probe),
            Slot::Probe(place) => (place, !shape.holds_left, probe, &mut build.input),
            Slot::Mark => return,
        };
        match shape.kind {
            JoinKind::Inner | JoinKind::Semi => {
                own.narrow(place, keys);
                if place < shape.keys() {
                    other.narrow(place, keys);
                }
            }
            JoinKind::Left | JoinKind::Anti | JoinKind::Mark if is_left => own.narrow(place, keys),
            _ => {}
        }
    }

    fn state_bytes(&self) -> (usize, usize) {
        (self.most_bytes, self.shape.spilled_bytes.load(Relaxed))
    }
}

/// Tells `probe` which keys are held.
fn narrow_probe(shape: &JoinShape, held: &HeldRows, probe: &mut dyn Operator) -> Result<()> {
    let len = held.rows.len();
    for (key, (column, &nulls_match)) in held.rows.columns().into_iter().zip(&shape.nulls_match).enumerate() {
        if !(nulls_match && (0..len).any(|row| column.is_null(row)))
            && let Some(filter) = KeyFilter::new(column, len, &shape.execution.budget)?
        {
            probe.narrow(key, &Arc::new(filter));
        }
    }
    Ok(())
}

impl Probing {
    fn of(held: Box<HeldRows>, input: Box<dyn Operator>, threads: usize) -> Phase {
        let probers = (0..threads).map(|_| Prober::default()).collect();
        Phase::Probing(Self { held, input: Some(input), probers })
    }

    /// True if it was the last step.
    fn step(&mut self, shape: &JoinShape, sinks: &mut [Sink<'_>]) -> Result<bool> {
        let (held, is_behind) = (&*self.held, self.probers.iter().any(Prober::is_behind));
        self.probers.iter_mut().for_each(Prober::begin_step);
        let shares = self.probers.iter_mut().zip(&mut *sinks);
        if is_behind {
            let behind = shares.filter(|(prober, _)| prober.is_behind());
            side_by_side(behind, |(prober, sink)| prober.catch_up(shape, held, sink))?;
        } else if let Some(input) = &mut self.input {
            let takers = shares.map(|(prober, sink)| {
                |batch: &WeightedBatch<'_>| prober.take(shape, held, batch.typed(), batch.len, sink)
            });
            if step_with(&mut **input, Arrival::Nothing, takers)? == StepOutcome::Commit {
                self.input = None;
            }
        } else {
            return held.give_alone(shape, sinks);
        }
        Ok(false)
    }
}
