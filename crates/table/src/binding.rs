//! Gives a request the meaning that it has on one table: the names and types of its SQL, and the casts of its fields.

use std::borrow::Cow;
use std::time::SystemTime;

use keyfold_rows::{DeclaredFields, Filter, KnownRows};

use crate::{Error, Result, Scan, Snapshot};

impl Snapshot {
    /// `scan` with its SQL bound, and with the casts of the [declared](Self::declared) fields. Binding it again changes
    /// nothing.
    #[inline]
    pub fn bind<'a>(&self, scan: &'a Scan) -> Result<Cow<'a, Scan>> {
        if !scan.has_fields() {
            return Ok(Cow::Borrowed(scan));
        }
        let declared = self.declared();
        if !scan.filter.has_sql() {
            return scan.bind(&declared);
        }
        let filter = scan.filter.bind_sql(&declared, self, Some(SystemTime::now()))?;
        Ok(Cow::Owned(Scan { filter, ..scan.clone() }.bind(&declared)?.into_owned()))
    }

    /// `filter` with its SQL bound for a subscription, in which `now()` is refused. One that `resumes` was checked when it
    /// began, and must not start to fail now.
    pub fn bind_live_sql(&self, filter: &Filter, declared: &DeclaredFields, resumes: bool) -> Result<Filter> {
        if resumes && filter.has_sql() {
            filter.clone().unchecked().bind_sql(declared, self, None)
        } else {
            filter.bind_sql(declared, self, None)
        }
    }
}

impl KnownRows for Snapshot {
    type Error = Error;

    fn show(&self, filter: &Filter, see: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        let mut rows = self.scan(&filter.clone().into());
        while rows.next_row()?.is_some_and(|(_, value)| see(value)) {}
        Ok(())
    }

    fn dates(&self, name: &str) -> Result<keyfold_rows::sql::DateSample> {
        crate::Overlay::from(self.clone()).dates(name)
    }
}
