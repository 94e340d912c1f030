//! A local table's requests that concern the catalogue.

use std::time::Instant;

use keyfold_log::Settings;
use keyfold_table::{Error, ErrorKind, Expiry, Result};

use super::{IfMissing, LocalTable};
use crate::catalogue::{Alterer, check_ttl};
use crate::{Alteration, Definition, Schema};

impl LocalTable {
    pub(super) fn definition(&self) -> Result<Definition> {
        let entry = match self.open_log() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let id = self.catalogue.stored_id(&self.name, Instant::now()).ok_or(error)?;
                self.catalogue.entry_of(&self.name, id)
            }
            log => self.catalogue.entry(&*log?),
        };
        Ok(entry?.definition)
    }

    /// Whether any of its rows can expire. This does not open its fold.
    pub fn can_expire(&self) -> Result<bool> {
        if let Some(table) = self.opened() {
            return Ok(table.expiry() != Expiry::default());
        }
        let log = self.logs.open(&self.name)?;
        let expiry = self.catalogue.recent_entry(&*log)?.expiry;
        Ok(expiry.unwrap_or_else(|| Expiry::after(log.settings().ttl)) != Expiry::default())
    }

    pub(super) fn alter(&self, change: impl Fn(Alterer<'_>) -> Result<()>) -> Result<()> {
        self.refuse_fence("a change to a table's definition")?;
        self.with(IfMissing::Fail, |open| change(Alterer { catalogue: &self.catalogue, table: &open.table }))
    }

    fn check_declarable(&self) -> Result<()> {
        self.refuse_fence("a change to a table's definition")?;
        if self.options.partitions.is_some() {
            return Err(Error::invalid("columns are declared for a whole table: open all its partitions"));
        }
        self.options.mapper.iter().try_for_each(|mapper| Err(mapper.refusal(&self.name)))
    }

    pub(super) fn apply(&self, alteration: &Alteration) -> Result<()> {
        self.refuse_view("it cannot be altered")?;
        if matches!(alteration, Alteration::Declare(_) | Alteration::AddColumn(_) | Alteration::DropColumn(_))
        {
            self.check_declarable()?;
        }
        self.alter(|table| table.rebuilding_indexes(|| table.alter(alteration)))
    }

    /// See [`Alterer::redeclare`].
    pub(crate) fn redeclare(&self, old: Option<&Schema>, new: &Schema) -> Result<()> {
        self.check_declarable()?;
        self.alter(|table| table.rebuilding_indexes(|| table.redeclare(old, new)))
    }

    /// The entry comes second, since it names the log by its id.
    pub(super) fn create_declared(&self, settings: &Settings, schema: Schema) -> Result<()> {
        self.check_declarable()?;
        check_ttl(settings.ttl, self.logs.abilities())?;
        // Where rights may be lacking, that shows before the table is made. In a directory it would upgrade the store
        // for a table that is then refused.
        if self.logs.abilities().shared_logs {
            self.catalogue.create_log()?;
        }
        let log_id = self.create(settings)?.id()?;
        let unfinished = ". The table was made, but its columns are not declared: declare them, or drop it";
        let declared = self.alter(|alterer| match alterer.table.log().id()? == log_id {
            true => alterer.redeclare(None, &schema),
            false => Err(keyfold_log::Error::Dropped { name: self.name.clone() }.into()),
        });
        declared.map_err(|error| match error.kind() {
            ErrorKind::Dropped | ErrorKind::NotFound => error,
            ErrorKind::ConditionFailed => Error::new(
                ErrorKind::AlreadyExists,
                format!("the table {:?} was given other columns while it was being made", self.name),
            ),
            _ => error.followed_by(unfinished),
        })
    }
}
