//! The store through its public interface.

mod expiry;
mod filters;
mod refusals;
mod roles;
mod typed;
