//! A server and its clients, on loopback.

mod access;
mod breaks;
mod calls;
mod harness;
mod http;
mod indexes;
mod isolation;
mod limits;
mod memory;
mod outsiders;
mod panics;
mod pipelining;
mod postgres;
mod raw;
mod relay;
mod runtimes;
mod served;
mod sql;
mod sql_filters;
mod steady_readers;
mod stuck_transactions;
mod subscriptions;
mod transactions;
mod troubled_log;
