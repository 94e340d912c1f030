//! The store through its public interface.

mod catalogue;
mod catalogue_trouble;
mod columns;
mod derived;
mod expiry;
mod filters;
mod refusals;
mod roles;
mod typed;
