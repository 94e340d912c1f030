//! The index against a naive model, and against damage.

mod files;
mod layers;
mod map;
mod model;
mod polaris;
mod run;
mod sorter;
