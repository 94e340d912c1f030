//! Random tables and random queries, and two oracles that say what those should give.
//!
//! A [`Database`] is a few tables made from a seed. A [`Generator`] makes a [`Query`] on them, which prints as SQL
//! for keyfold or for PostgreSQL. Every query is well typed, fails on no row, and has one right result. [`check`]
//! runs some on keyfold, with and without indexes, compares them with an [`Oracle`], and shrinks what disagrees.
//! [`check_live`] keeps some live, and compares them with fresh runs.
//!
//! Nothing here uses keyfold's own parser, planner, numbers or functions.

mod ast;
mod check;
mod choices;
mod database;
mod decimal;
mod functions;
mod generate;
mod live;
mod load;
mod mirror;
mod naive;
mod oracle;
mod postgres;
mod print;
mod shrink;
mod stored;
pub mod tpch;
mod value;

pub use ast::Query;
pub use check::{Totals, check};
pub use choices::Choices;
pub use database::{Database, Table, Write};
pub use generate::{Generator, Reach};
pub use live::check_live;
pub use load::{load, run};
pub use mirror::Mirror;
pub use naive::Naive;
pub use oracle::{Oracle, difference};
pub use postgres::Postgres;
pub use print::Dialect;
pub use stored::check_stored;
pub use value::{Row, Type, Value};
