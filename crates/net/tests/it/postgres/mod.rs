//! PostgreSQL's protocol, spoken a message at a time.

mod access;
mod cancelling;
mod client;
mod copy;
mod cursors;
mod fixture;
mod isolation;
mod memory;
mod messages;
mod queries;
mod savepoints;
mod shortcuts;
mod subscribe;
mod transactions;
mod types;
