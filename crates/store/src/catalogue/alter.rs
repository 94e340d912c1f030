//! The commands that change a table's entry.

use std::time::Duration;

use keyfold_formats::{listed, quoted};
use keyfold_log::Abilities;
use keyfold_runtime::{CancelToken, blocking, uncancelled};
use keyfold_table::{Error, ErrorKind, Expiry, IndexDefinition, LiveTable, MAX_INDEXES, Result, Scan};

use super::entry::Entry;
use super::{Catalogue, LEASE};
use crate::{Alteration, Column, Schema};

/// The longest that a `ttl` still applies after it was lengthened, while other processes hear of that.
const LONGEST_NOTICE: Duration = Duration::from_millis(250);

pub(crate) struct Alterer<'a> {
    pub(crate) catalogue: &'a Catalogue,
    pub(crate) table: &'a LiveTable,
}

/// Refuses a `ttl` in a store that cannot honour one.
pub(crate) fn check_ttl(ttl: Option<Duration>, abilities: Abilities) -> Result<()> {
    if ttl.is_some() && !abilities.conditional_appends {
        let message = "a ttl needs conditional writes, which this store lacks: without them, a row that \
                       had just been written again could be removed";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
}

impl Alterer<'_> {
    fn name(&self) -> &str {
        self.table.log().name()
    }

    fn change(&self, edit: impl FnMut(&mut Entry) -> Result<()>) -> Result<()> {
        self.catalogue.change(self.table.log(), edit)
    }

    pub(crate) fn create_index(&self, index: &IndexDefinition) -> Result<()> {
        self.change(|entry| {
            let (indexes, table) = (&mut entry.definition.indexes, self.name());
            if indexes.iter().any(|other| other.name() == index.name()) {
                let message = format!("the table {table:?} has an index {:?} already", index.name());
                return Err(Error::new(ErrorKind::AlreadyExists, message));
            }
            if indexes.len() >= MAX_INDEXES {
                let message = format!("the table {table:?} has {MAX_INDEXES} indexes, which is the limit");
                return Err(Error::new(ErrorKind::Limit, message));
            }
            indexes.push(index.clone());
            Ok(())
        })?;
        self.wait_for_indexes().map_err(|error| {
            error.followed_by(format!(
                ". The index {:?} is defined, and will be built unless it is dropped",
                index.name()
            ))
        })
    }

    pub(crate) fn drop_index(&self, name: &str) -> Result<()> {
        self.change(|entry| {
            let indexes = &mut entry.definition.indexes;
            let place = indexes.iter().position(|index| index.name() == name).ok_or_else(|| {
                let (table, known) =
                    (self.name(), listed(&Vec::from_iter(indexes.iter().map(IndexDefinition::name))));
                let message = format!("the table {table:?} has no index {}; it has {known}", quoted(name));
                Error::new(ErrorKind::NotFound, message)
            })?;
            indexes.remove(place);
            Ok(())
        })?;
        self.wait_for_indexes()
    }

    /// A build holds up no writer, so a long one is not reported as a wait. A server would take the table for stuck.
    fn wait_for_indexes(&self) -> Result<()> {
        self.table.catch_up()?;
        CancelToken::current().unwrap_or_default().on_wait(|_| ()).run(|| self.table.wait_for_indexes())
    }

    pub(crate) fn alter(&self, alteration: &Alteration) -> Result<()> {
        match alteration {
            Alteration::Ttl(ttl) => self.set_ttl(*ttl),
            Alteration::History(history) => {
                self.table.admit(&[])?;
                Ok(self.table.log().set_history(*history)?)
            }
            Alteration::Declare(schema) => self.declare(|_| Ok(Some(schema.clone())), true),
            Alteration::AddColumn(column) => {
                self.declare(|old| self.with_column(old, column).map(Some), !column.is_nullable)
            }
            Alteration::Undeclare => self.declare(|_| Ok(None), false),
        }
    }

    /// A process that has not heard of a longer `ttl` goes on hiding rows by the shorter one. So that one stays in
    /// force for a moment, in every process, and none of those rows comes back.
    fn set_ttl(&self, ttl: Option<Duration>) -> Result<()> {
        check_ttl(ttl, self.table.abilities())?;
        if !self.catalogue.can_lock_tables {
            return Ok(());
        }
        let (clock, created_with) =
            (self.catalogue.logs.clock(), Expiry::after(self.table.log().settings().ttl));
        // An entry holds whole milliseconds.
        let ttl = ttl.map(|ttl| Duration::from_millis(ttl.as_millis().try_into().unwrap_or(u64::MAX)));
        let notice = |outgoing: Duration| LONGEST_NOTICE.min(outgoing / 10);
        let mut outgoing = None;
        // With writers shut out, no sweep deletes rows by the old `ttl` once the change is made.
        self.table.exclusively(|| {
            self.change(|entry| {
                let (old, now) = (entry.expiry.unwrap_or(created_with), clock.now_ms());
                let still_outgoing = old.outgoing.filter(|&(_, until)| until > now).map(|(ttl, _)| ttl);
                let shorter = still_outgoing
                    .into_iter()
                    .chain(old.ttl)
                    .min()
                    .filter(|&old| ttl.is_none_or(|new| old < new));
                outgoing = shorter.map(|old| (old, now.saturating_add(notice(old).as_millis() as i64)));
                if old != Expiry::after(ttl) {
                    entry.expiry = Some(Expiry { ttl, floor: old.horizon(now), outgoing });
                }
                Ok(())
            })
        })?;
        if let Some((old, until)) = outgoing {
            let left = Duration::from_millis(until.saturating_sub(clock.now_ms()).try_into().unwrap_or(0));
            blocking(|| std::thread::sleep(left.min(notice(old))));
            // The change is whole without this, which only ends the notice.
            let _ = self.change(|entry| {
                if let Some(expiry) =
                    entry.expiry.as_mut().filter(|it| it.outgoing.is_some_and(|it| it.1 == until))
                {
                    *expiry = Expiry { floor: expiry.horizon(clock.now_ms()), outgoing: None, ..*expiry };
                }
                Ok(())
            });
        }
        Ok(())
    }

    fn with_column(&self, schema: Option<&Schema>, column: &Column) -> Result<Schema> {
        let (table, name) = (self.name(), quoted(&column.name));
        let undeclared =
            || Error::invalid(format!("the table {table:?} has no declared columns to add {name} to"));
        let schema = schema.ok_or_else(undeclared)?.with_column(column.clone())?;
        let needs_values = column.default.is_some() || !column.is_nullable;
        if needs_values && self.table.read(|rows| rows.count(&Scan::all().at_most(1)))? > 0 {
            return Err(Error::invalid(format!(
                "the rows of {table:?} lack the column {name}, and stay as they were put. Add it as nullable with no \
                 default, write it into the rows, and then declare the table again"
            )));
        }
        Ok(schema)
    }

    /// Replaces the declaration with what `edit` makes of it. `may_misfit` if rows that fitted may cease to.
    fn declare(
        &self,
        edit: impl Fn(Option<&Schema>) -> Result<Option<Schema>>,
        may_misfit: bool,
    ) -> Result<()> {
        let check_rows = |schema: &Option<Schema>| {
            schema.iter().filter(|_| may_misfit).try_for_each(|schema| self.check_rows(schema))
        };
        let (mut old, mut new) = (None, None);
        let mut change = || {
            self.change(|entry| {
                new = edit(entry.definition.schema.as_ref())?;
                check_rows(&new)?;
                old = std::mem::replace(&mut entry.definition.schema, new.clone());
                Ok(())
            })
        };
        if self.catalogue.can_lock_tables {
            return self.table.exclusively(change);
        }
        self.table.catch_up()?;
        change()?;
        // Writers cannot be shut out, so the rows are checked again once every lease on the old entry has run out.
        blocking(|| std::thread::sleep(2 * LEASE));
        self.table.catch_up().and_then(|()| check_rows(&new)).map_err(|error| {
            let withdraw = |entry: &mut Entry| {
                if entry.definition.schema == new {
                    entry.definition.schema.clone_from(&old);
                }
                Ok(())
            };
            match uncancelled(|| self.change(withdraw)) {
                Ok(()) => error,
                Err(cause) => error.followed_by(format!(". The declaration could not be withdrawn: {cause}")),
            }
        })
    }

    fn check_rows(&self, schema: &Schema) -> Result<()> {
        self.table.read(|snapshot| {
            let mut rows = snapshot.scan(&Scan::all());
            while let Some((key, value)) = rows.next_row()? {
                schema.check(key, value).map_err(|cause| {
                    Error::invalid(format!("cannot declare the columns of {:?}: {cause}", self.name()))
                })?;
            }
            Ok(())
        })
    }
}
