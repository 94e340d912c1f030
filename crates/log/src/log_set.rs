//! The rules for which logs make a [`LogSet`](crate::LogSet), and for locking them.

use crate::{Error, Log, Result};

/// The most logs in a set. A transaction holds a lock on each, and in a directory a lock takes descriptors.
pub const MAX_LOGS_IN_SET: usize = 64;

/// The numbers of `logs` in the order of their names, which is the order in which to lock them. It refuses a list that
/// cannot be a set.
pub fn lock_order(logs: &[&dyn Log]) -> Result<Vec<usize>> {
    check_set_size(logs.len())?;
    let mut order: Vec<_> = (0..logs.len()).collect();
    order.sort_by_key(|&log| logs[log].name());
    match order.windows(2).find(|pair| logs[pair[0]].name() == logs[pair[1]].name()) {
        Some(pair) => Err(Error::Invalid(format!("the table {:?} is listed twice", logs[pair[0]].name()))),
        None => Ok(order),
    }
}

/// Refuses more than [`MAX_LOGS_IN_SET`] logs.
pub fn check_set_size(count: usize) -> Result<()> {
    if count > MAX_LOGS_IN_SET {
        let message = format!(
            "a transaction or a snapshot may use {MAX_LOGS_IN_SET} tables, and this one uses {count}"
        );
        return Err(Error::Invalid(message));
    }
    Ok(())
}
