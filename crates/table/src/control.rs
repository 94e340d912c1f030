//! Changes an open table's definition.

use std::sync::Weak;

use keyfold_rows::DeclaredFields;

use crate::driver::Driver;
use crate::{Expiry, IndexDefinition};

/// Hands changes to a table for as long as it is open, and does not keep it open. No call blocks.
#[derive(Clone, Debug)]
pub struct TableControl(pub(crate) Weak<Driver>);

impl TableControl {
    /// Has reads go by `expiry` from now on. Subscribers hear of the rows that it expires.
    pub fn set_expiry(&self, expiry: Expiry) {
        if let Some(driver) = self.0.upgrade().filter(|driver| driver.source.horizon.set_expiry(expiry)) {
            driver.events().notify();
        }
    }

    /// Has it keep `indexes` from its next step or catch-up on.
    pub fn set_indexes(&self, indexes: Vec<IndexDefinition>) {
        if let Some(driver) = self.0.upgrade() {
            *driver.source.next_indexes.lock() = Some(indexes);
            driver.events().wake_task();
        }
    }

    /// Has reads go by `fields` from now on.
    pub fn set_declared(&self, fields: DeclaredFields) {
        self.0.upgrade().inspect(|driver| driver.source.declaration.set(fields));
    }
}
