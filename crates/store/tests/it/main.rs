//! The store through its public interface.

mod filters;
mod roles;
mod typed;
