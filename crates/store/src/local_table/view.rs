//! A local table's name, while a materialized view has it.

use std::sync::Arc;
use std::time::Instant;

use keyfold_table::{Error, LiveTable, Result};

use super::{LocalTable, Open, Origin, twice_if_unavailable};
use crate::catalogue::{DerivedRows, TableRules};

impl LocalTable {
    /// The materialized view that has the name, if one has, and its table. It is built if need be.
    pub(crate) fn view(&self) -> Result<Option<(Arc<dyn DerivedRows>, LiveTable)>> {
        Ok(self.open_view()?.and_then(|open| Some((open.view.clone()?, open.table.clone()))))
    }

    pub(super) fn is_materialized(&self) -> bool {
        self.catalogue.stored_id(&self.name, Instant::now()).is_some()
    }

    /// Fails for a materialized view, which would otherwise pass for a table that does not exist.
    pub(crate) fn refuse_view(&self, rule: &str) -> Result<()> {
        match self.is_materialized() {
            true => Err(Error::invalid(format!("{:?} is a view, so {rule}", self.name))),
            false => Ok(()),
        }
    }

    /// Ends the view and lets go of it, if it has been dropped.
    pub(crate) fn notice_view_drop(&self) {
        let _ = self.running_view().map(|open| open.table.catch_up());
        self.notice_drop();
    }

    pub(super) fn running_view(&self) -> Option<Arc<Open>> {
        self.view.load_full().filter(|open| open.is_running())
    }

    pub(super) fn open_view(&self) -> Result<Option<Arc<Open>>> {
        if let Some(open) = self.running_view() {
            return Ok(Some(open));
        }
        let _opening =
            keyfold_runtime::lock(&self.opening_view, || format!("the view {:?} to open", self.name))?;
        if let Some(open) = self.running_view() {
            return Ok(Some(open));
        }
        self.view.store(None);
        let open = match &self.origin {
            Origin::Fenced(plain, _) => plain.open_view()?,
            Origin::Log(start) => {
                let Some((view, log)) = start(&self.name)? else { return Ok(None) };
                let open =
                    || TableRules::open(&self.catalogue, log.clone(), Some(view.clone()), &self.options);
                let table = twice_if_unavailable(open)?;
                Some(Arc::new(Open { table, groups: Arc::default(), view: Some(view) }))
            }
        };
        self.view.store(open.clone());
        Ok(open)
    }
}
