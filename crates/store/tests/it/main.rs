//! The store through its public interface.

mod catalogue;
mod expiry;
mod filters;
mod refusals;
mod roles;
mod typed;
