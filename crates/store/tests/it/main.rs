//! The store through its public interface.

mod catalogue;
mod columns;
mod expiry;
mod filters;
mod refusals;
mod roles;
mod typed;
