//! The store through its public interface.

mod roles;
mod typed;
