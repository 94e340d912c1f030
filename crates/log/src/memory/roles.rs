//! Roles in memory.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::{Error, Result};

/// How many times each role has been acquired. Clones share the counts.
#[derive(Clone, Default)]
pub(super) struct MemoryRoles(Arc<Mutex<HashMap<String, i64>>>);

impl MemoryRoles {
    pub(super) fn acquire(&self, role: &str) -> MemoryTerm {
        let mut counts = self.0.lock();
        let count = counts.entry(role.into()).or_default();
        *count += 1;
        MemoryTerm { roles: self.clone(), role: role.into(), number: *count }
    }
}

/// One holder's term in a role.
#[derive(Clone)]
pub(super) struct MemoryTerm {
    roles: MemoryRoles,
    role: String,
    pub(super) number: i64,
}

impl MemoryTerm {
    /// Keeps the role from changing hands while the guard lives.
    pub(super) fn hold(&self) -> Result<MutexGuard<'_, HashMap<String, i64>>> {
        let counts = self.roles.0.lock();
        if counts.get(&self.role) == Some(&self.number) {
            Ok(counts)
        } else {
            Err(Error::Fenced { role: self.role.clone() })
        }
    }
}
