//! Shows that the model can tell, with a store that commits a transaction one table at a time.

use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use keyfold::log::{
    Abilities, AppendError, Batch, Clock, Fence, Log, LogSet, LogStore, Position, Receipt, Result,
    SetTransaction, Settings,
};

use super::{MODEL, run};

#[test]
fn the_model_fails_when_a_commit_is_not_atomic() {
    let failure = |input: &Vec<u8>| catch_unwind(|| run(input, |logs| Arc::new(TornStore(logs)))).err();
    let panic = (MODEL.samples)().iter().find_map(failure).expect("no sample failed");
    assert!(panic.downcast_ref::<String>().unwrap().contains("a snapshot cut a transaction"));
}

struct TornStore(Arc<dyn LogStore>);

impl LogStore for TornStore {
    fn abilities(&self) -> Abilities {
        self.0.abilities()
    }

    fn clock(&self) -> Clock {
        self.0.clock()
    }

    fn list(&self) -> Result<Vec<String>> {
        self.0.list()
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        self.0.create(name, settings)
    }

    fn open(&self, name: &str) -> Result<Arc<dyn Log>> {
        self.0.open(name)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.0.remove(name)
    }

    fn acquire(&self, role: &str, patience: Duration) -> Result<Arc<dyn Fence>> {
        self.0.acquire(role, patience)
    }

    fn log_set(&self, logs: &[&dyn Log]) -> Result<Arc<dyn LogSet>> {
        Ok(Arc::new(TornSet(self.0.log_set(logs)?)))
    }
}

struct TornSet(Arc<dyn LogSet>);

impl LogSet for TornSet {
    fn begin(&self) -> Result<Box<dyn SetTransaction + '_>> {
        Ok(Box::new(TornTransaction { set: &*self.0, locks: self.0.begin()?, parts: Vec::new() }))
    }

    fn ends(&self) -> Result<Vec<Position>> {
        self.0.ends()
    }
}

struct TornTransaction<'a> {
    set: &'a dyn LogSet,
    locks: Box<dyn SetTransaction + 'a>,
    parts: Vec<(usize, Batch)>,
}

impl SetTransaction for TornTransaction<'_> {
    fn write(&mut self, log: usize, part: &Batch) -> Result<()> {
        self.parts.push((log, part.clone()));
        Ok(())
    }

    fn commit(self: Box<Self>) -> Result<Vec<Receipt>, AppendError> {
        let mut receipts = self.locks.commit()?;
        for (log, part) in &self.parts {
            let mut alone = self.set.begin()?;
            alone.write(*log, part)?;
            receipts[*log] = alone.commit()?.swap_remove(*log);
        }
        Ok(receipts)
    }
}
