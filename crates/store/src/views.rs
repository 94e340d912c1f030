//! Which views are built on which tables and views.

use std::time::Instant;

use keyfold_formats::listed;
use keyfold_table::{Error, ErrorKind, Result};

use crate::catalogue::{Catalogue, View};

/// Every view that this version understands.
pub(crate) fn all(catalogue: &Catalogue, asked: Instant) -> Result<Vec<(String, View)>> {
    let mut views = Vec::new();
    for name in catalogue.view_names(asked)? {
        match catalogue.view(&name, asked) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            view => views.extend(view?.map(|view| (name, view))),
        }
    }
    views.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(views)
}

/// The other views that are built on any of `names`, directly or not. The nearest come first.
pub(crate) fn dependents(catalogue: &Catalogue, asked: Instant, names: &[String]) -> Result<Vec<String>> {
    let (mut rest, mut found) = (all(catalogue, asked)?, names.to_vec());
    rest.retain(|(name, _)| !names.contains(name));
    loop {
        let next = rest.extract_if(.., |(_, view)| view.dependencies.iter().any(|name| found.contains(name)));
        match Vec::from_iter(next.map(|(name, _)| name)) {
            next if next.is_empty() => return Ok(found.split_off(names.len())),
            next => found.extend(next),
        }
    }
}

/// Why `names` cannot be dropped while they have `dependents`. `remedy` is the way to drop those too.
pub(crate) fn still_in_use(names: &[String], dependents: &[String], remedy: &str) -> Error {
    let (names, dependents) = (listed(names), listed(dependents));
    Error::invalid(format!(
        "cannot drop {names}: these views depend on it: {dependents}. Drop them first, or {remedy}"
    ))
}
