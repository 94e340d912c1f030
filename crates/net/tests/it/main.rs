//! A server and its clients, on loopback.

mod access;
mod breaks;
mod calls;
mod harness;
mod http;
mod limits;
mod outsiders;
mod panics;
mod pipelining;
mod raw;
mod relay;
mod runtimes;
mod steady_readers;
mod subscriptions;
