//! differential-dataflow's side: feeds a workload to one of the `dataflows`. A removal comes with its old row.

use std::cell::RefCell;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::{Arc, Barrier};

use anyhow::{Result, anyhow};
use differential_dataflow::input::InputSession;
use keyfold_benches::seconds;
use serde::de::DeserializeOwned;
use timely::dataflow::ProbeHandle;
use timely::worker::Worker;

use super::rows::{Answer, Customer, Item, Nation, Order, Region, Supplier};
use super::workload::{Change, Record, Workload};
use super::{Outcome, dataflows, digest};
use crate::memory::steady_heap;

/// What it is given and gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// The bytes that keyfold gets, read by serde_json. It prints each new result row, but not the old one or a key.
    Json,
    /// Nothing is parsed or printed.
    Structs,
}

/// A result row, its batch and its weight.
type Output = (Answer, u64, i64);

pub fn run(workload: &Arc<Workload>, form: Form, workers: usize) -> Result<Outcome> {
    let config = if workers == 1 { timely::Config::thread() } else { timely::Config::process(workers) };
    let (shared, barrier) = (Arc::clone(workload), Barrier::new(workers));
    let threads = timely::execute(config, move |worker| work(worker, &shared, form, &barrier));
    let results = threads.map_err(|cause| anyhow!(cause))?.join().into_iter().collect::<Result<Vec<_>, _>>();
    let results = results.map_err(|cause| anyhow!(cause))?;
    let (seconds, with_query, _) = results[0];
    let heap_bytes = with_query - steady_heap();

    let mut digests = vec![0_u64; workload.batches.len() + 1];
    for (row, batch, weight) in results.iter().flat_map(|(_, _, outputs)| outputs) {
        let sum = &mut digests[*batch as usize];
        *sum = sum.wrapping_add(digest(&serde_json::to_vec(row)?, *weight)?);
    }
    Ok(Outcome { seconds, heap_bytes, digests })
}

/// The seconds that the batches take, the process's heap after them, and this worker's outputs.
fn work(worker: &mut Worker, workload: &Workload, form: Form, barrier: &Barrier) -> (f64, f64, Vec<Output>) {
    let (probe, outputs) = (ProbeHandle::new(), Rc::new(RefCell::new(Vec::new())));
    let mut inputs = Inputs::default();
    worker.dataflow::<u64, _, _>(|scope| {
        macro_rules! query {
            ($name:ident: $($table:ident),*) => {
                dataflows::$name($(inputs.$table.0.insert(InputSession::new()).to_collection(scope)),*)
            };
        }
        let answers = match workload.query {
            3 => query!(q3: customers, orders, items),
            5 => query!(q5: regions, nations, suppliers, customers, orders, items),
            10 => query!(q10: nations, customers, orders, items),
            18 => query!(q18: customers, orders, items),
            other => unreachable!("there is no dataflow for query {other}"),
        };
        let (outputs, mut printed) = (Rc::clone(&outputs), Vec::new());
        let output = move |output: &Output| {
            if form == Form::Json && output.2 > 0 {
                printed.clear();
                serde_json::to_writer(&mut printed, &output.0).expect("a row is JSON");
                black_box(&printed);
            }
            outputs.borrow_mut().push(output.clone());
        };
        answers.inspect(output).probe_with(&probe);
    });

    let (data, index, workers) = (&workload.data, worker.index(), worker.peers());
    if index == 0 {
        inputs.regions.feed(&data.regions, form, 1);
        inputs.nations.feed(&data.nations, form, 1);
        inputs.suppliers.feed(&data.suppliers, form, 1);
        inputs.customers.feed(&data.customers, form, 1);
    }
    let mut time = 0;
    let mut apply = |batch: &Vec<Change>| {
        for &(place, weight) in batch.iter().skip(index).step_by(workers) {
            inputs.orders.feed(std::slice::from_ref(&data.sales[place].order), form, weight);
            inputs.items.feed(&data.sales[place].items, form, weight);
        }
        time += 1;
        inputs.advance_to(time);
        while probe.less_than(&time) {
            worker.step();
            if workers > 1 {
                // The other worker may be waiting for this core.
                std::thread::yield_now();
            }
        }
    };
    apply(&workload.load);
    let (seconds, ()) = seconds(|| workload.batches.iter().for_each(&mut apply));

    // No dataflow ends before all have read the heap.
    barrier.wait();
    let heap = steady_heap();
    barrier.wait();
    (seconds, heap, outputs.take())
}

/// A table's input, if the query reads it. All stay open, since keyfold too must expect a change to any table.
struct Input<T: Ord + Clone + std::fmt::Debug + 'static>(Option<InputSession<u64, T, i64>>);

impl<T: Ord + Clone + std::fmt::Debug> Default for Input<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Ord + Clone + std::fmt::Debug + DeserializeOwned> Input<T> {
    fn feed(&mut self, records: &[Record<T>], form: Form, weight: i64) {
        let Some(session) = &mut self.0 else { return };
        for record in records {
            let row = match form {
                Form::Json => serde_json::from_slice(&record.json).expect("it has been read before"),
                Form::Structs => record.typed.clone(),
            };
            session.update(row, weight);
        }
    }

    fn advance_to(&mut self, time: u64) {
        if let Some(session) = &mut self.0 {
            session.advance_to(time);
            session.flush();
        }
    }
}

#[derive(Default)]
struct Inputs {
    regions: Input<Region>,
    nations: Input<Nation>,
    suppliers: Input<Supplier>,
    customers: Input<Customer>,
    orders: Input<Order>,
    items: Input<Item>,
}

impl Inputs {
    fn advance_to(&mut self, time: u64) {
        self.regions.advance_to(time);
        self.nations.advance_to(time);
        self.suppliers.advance_to(time);
        self.customers.advance_to(time);
        self.orders.advance_to(time);
        self.items.advance_to(time);
    }
}
