//! The fuzz targets. Each takes any bytes, and panics if keyfold does something wrong with them.

mod catalogue;
mod choices;
mod codecs;
mod columns;
mod debezium;
mod files;
mod json;
mod model;
mod mutation;
mod network;
mod runs;
mod scans;
mod statements;
mod stores;

pub use mutation::{mutate, shrink};

/// Inputs are a few kilobytes, so more than this was allocated from a length that nobody checked.
const MOST_HEAP: usize = 128 << 20;

/// Something to fuzz.
pub struct Target {
    /// Its name on the command line.
    pub name: &'static str,
    check: fn(&[u8]),
    /// Good inputs, from which the others are made.
    pub samples: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: &[Target] = &[
    codecs::PREDICATE,
    codecs::KEY,
    codecs::VALUE,
    codecs::ROLE,
    codecs::POSITION,
    codecs::FILTER,
    codecs::QUERY,
    scans::SCAN,
    codecs::CHANGES,
    codecs::BATCH,
    runs::RUN,
    runs::POLARIS,
    columns::COLUMNS,
    columns::SHREDDER,
    stores::LOG,
    stores::CHECKPOINT,
    catalogue::CATALOGUE,
    catalogue::SCHEMA,
    network::FRAME,
    network::SERVER,
    network::HTTP,
    json::JSON,
    files::CSV,
    files::JSON_FILE,
    debezium::DEBEZIUM,
    statements::SQL_TEXT,
    statements::SQL_TOKENS,
    statements::SQL_DEPTH,
    model::MODEL,
    ELECTION,
];

const ELECTION: Target = Target {
    name: "election",
    check: |input| {
        let seed = input.iter().fold(0, |seed: u64, &byte| seed.wrapping_mul(257).wrapping_add(byte.into()));
        keyfold_coord::simulation::run(seed, 1).unwrap_or_else(|violation| panic!("{violation}"));
    },
    samples: || choices::noise(1, 32),
};

impl Target {
    /// The target called `name`.
    pub fn named(name: &str) -> Result<&'static Self, String> {
        TARGETS
            .iter()
            .find(|target| target.name == name)
            .ok_or_else(|| format!("there is no target {name:?}"))
    }

    /// Tries one input.
    pub fn check(&self, input: &[u8]) {
        let (heap, ()) = crate::heap::peak_heap_during(|| (self.check)(input));
        assert!(heap < MOST_HEAP, "{} bytes of input took {heap} of heap", input.len());
    }
}

fn samples_of<T: AsRef<[u8]>>(samples: impl IntoIterator<Item = T>) -> Vec<Vec<u8>> {
    samples.into_iter().map(|sample| sample.as_ref().to_vec()).collect()
}

fn bytes_of(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(&mut bytes);
    bytes
}
