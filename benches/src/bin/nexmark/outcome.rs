//! What one run took, and the result that it came to.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use serde_json::Value;

pub type Row = BTreeMap<String, Value>;

pub struct Outcome {
    pub seconds: f64,
    pub result: Digest,
}

/// The rows that remain after a list of changes, whatever its order and however they were batched.
#[derive(Debug, Default, PartialEq)]
pub struct Digest {
    pub rows: i64,
    sum: u64,
}

impl Digest {
    /// `weight` is 1 for a row that comes, and -1 for one that goes.
    pub fn add(&mut self, row: &Row, weight: i64) {
        self.rows += weight;
        self.sum = self.sum.wrapping_add(FixedState::default().hash_one(row).wrapping_mul(weight as u64));
    }
}
