//! The names of a store's tables.

use keyfold_log::{CATALOGUE_LOG, COORDINATION_LOG, LogStore};
use keyfold_table::{Error, ErrorKind, Result};

pub(crate) fn table_names(logs: &dyn LogStore) -> Result<Vec<String>> {
    Ok(logs.list()?.into_iter().filter(|name| name != COORDINATION_LOG && name != CATALOGUE_LOG).collect())
}

/// Adds the tables that there are to an error about one that there is not. `views` gives those that are read like tables.
pub(crate) fn with_real_names(
    error: Error,
    logs: &dyn LogStore,
    views: impl FnOnce() -> Vec<String>,
) -> Error {
    const MOST_LISTED: usize = 40;
    let Some(Ok(mut names)) = (error.kind() == ErrorKind::NotFound).then(|| table_names(logs)) else {
        return error;
    };
    names.extend(views());
    names.sort();
    let hint = match names.split_at(names.len().min(MOST_LISTED)) {
        ([], _) => "the store has no tables yet".to_owned(),
        (listed, []) => format!("the tables are: {}", listed.join(", ")),
        (listed, rest) => format!("the tables are: {} and {} more", listed.join(", "), rest.len()),
    };
    Error::new(ErrorKind::NotFound, format!("{error}; {hint}"))
}
