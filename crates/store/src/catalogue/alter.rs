//! The commands that change a table's entry.

use std::time::Duration;

use keyfold_formats::{listed, quoted};
use keyfold_log::Abilities;
use keyfold_rows::members;
use keyfold_runtime::{CancelToken, blocking, uncancelled};
use keyfold_table::{
    Error, ErrorKind, Expiry, IndexDefinition, IndexStatus, LiveTable, MAX_INDEXES, Result, Scan,
};

use super::entry::Entry;
use super::{Catalogue, LEASE, edited};
use crate::{Alteration, Column, Definition, Schema};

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

    /// The same while the table's writers are shut out, and it has caught up.
    fn change_exclusively(&self, mut edit: impl FnMut(&mut Entry) -> Result<()>) -> Result<()> {
        if self.table.prepare_to_judge_unlocked()?
            && edited(self.name(), &self.catalogue.entry(self.table.log())?, &mut edit)?.is_none()
        {
            return Ok(());
        }
        self.table.exclusively(|| self.change(edit))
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

    /// Runs `change`, and waits for any index that must be built anew since one of its columns has another cast.
    pub(crate) fn rebuilding_indexes(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let declared = || self.table.snapshot().map(|snapshot| snapshot.declared());
        let before = declared()?;
        change()?;
        let rebuild = || {
            let after = declared()?;
            if after == before {
                return Ok(());
            }
            self.table.catch_up()?;
            let is_new = |index: &IndexStatus| index.definition.bind(&before) != index.definition;
            if self.table.indexes()?.iter().any(is_new) { self.wait_for_indexes() } else { Ok(()) }
        };
        rebuild()
            .map_err(|error| error.followed_by(". The columns were changed, and the indexes will follow"))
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
                let log = self.table.log();
                let is_needless = !log.is_upgraded() && log.settings().keep_history == *history;
                if is_needless { Ok(()) } else { Ok(log.set_history(*history)?) }
            }
            Alteration::Declare(schema) => self.declare(|_| Ok(Some(schema.clone())), true),
            Alteration::AddColumn(column) => self
                .declare(|old| self.with_column(old.schema.as_ref(), column).map(Some), !column.is_nullable),
            Alteration::DropColumn(name) => {
                self.declare(|old| self.without_column(old, name).map(Some), true)
            }
            Alteration::Undeclare => self.declare(|_| Ok(None), false),
        }
    }

    /// Declares `new`, which was made from `old`. It fails with [`ErrorKind::ConditionFailed`] if the table has other
    /// columns by now.
    pub(crate) fn redeclare(&self, old: Option<&Schema>, new: &Schema) -> Result<()> {
        let edit = |found: &Definition| match [old, Some(new)].contains(&found.schema.as_ref()) {
            true => {
                let is_kept = |name: &str| new.columns().iter().any(|column| column.name == name);
                let mut dropped =
                    found.schema.iter().flat_map(Schema::columns).filter(|it| !is_kept(&it.name));
                dropped
                    .try_for_each(|column| self.check_unused(found, &column.name))
                    .map(|()| Some(new.clone()))
            }
            false => Err(Error::new(ErrorKind::ConditionFailed, "the table's columns have changed")),
        };
        self.declare(edit, true)
    }

    /// A process that has not heard of a longer `ttl` goes on hiding rows by the shorter one. So that one stays in
    /// force for a moment, in every process, and none of those rows comes back.
    fn set_ttl(&self, ttl: Option<Duration>) -> Result<()> {
        check_ttl(ttl, self.table.abilities())?;
        if ttl.is_some_and(|ttl| ttl.as_millis() == 0) {
            return Err(Error::invalid(
                "a ttl must be at least 1 ms: a shorter one would expire every row for good",
            ));
        }
        if !self.catalogue.can_lock_tables {
            return Ok(());
        }
        let (clock, created_with) =
            (self.catalogue.logs.clock(), Expiry::after(self.table.log().settings().ttl));
        // An entry holds whole milliseconds.
        let ttl = ttl.map(|ttl| Duration::from_millis(ttl.as_millis().try_into().unwrap_or(u64::MAX)));
        let mut outgoing = None;
        // With writers shut out, no sweep deletes rows by the old `ttl` once the change is made.
        self.change_exclusively(|entry| {
            let (old, now) = (entry.expiry.unwrap_or(created_with), clock.now_ms());
            let still_outgoing = old.outgoing.filter(|&(_, until)| until > now).map(|(ttl, _)| ttl);
            let shorter = still_outgoing
                .into_iter()
                .chain(old.ttl)
                .min()
                .filter(|&old| ttl.is_none_or(|new| old < new));
            outgoing = shorter.map(|old| (old, now.saturating_add(Expiry::notice_ms(old))));
            if old != Expiry::after(ttl) {
                entry.expiry = Some(Expiry { ttl, floor: old.horizon(now), outgoing });
            }
            Ok(())
        })?;
        if let Some((old, until)) = outgoing {
            let (notice, now) = (Expiry::notice_ms(old), clock.now_ms());
            // If the change took longer than its half of the notice, readers have gone by the old `ttl` past `until`.
            let heard_by = until.max(now.saturating_add(notice / 2));
            blocking(|| std::thread::sleep(Duration::from_millis((heard_by - now).clamp(0, notice) as u64)));
            let ended = self.change(|entry| {
                if let Some(expiry) =
                    entry.expiry.as_mut().filter(|it| it.outgoing.is_some_and(|it| it.1 == until))
                {
                    let floor = Expiry { outgoing: Some((old, heard_by)), ..*expiry }.horizon(clock.now_ms());
                    *expiry = Expiry { floor, outgoing: None, ..*expiry };
                }
                Ok(())
            });
            // A change that came in time is whole without that, which then only ends the notice.
            if heard_by > until {
                ended.map_err(|error| error.followed_by(". The ttl was changed"))?;
            }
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

    fn without_column(&self, old: &Definition, name: &str) -> Result<Schema> {
        let (table, column) = (self.name(), quoted(name));
        let undeclared =
            || Error::invalid(format!("the table {table:?} has no declared columns to drop {column} from"));
        let schema = old.schema.as_ref().ok_or_else(undeclared)?.without_column(name)?;
        self.check_unused(old, name).map(|()| schema)
    }

    /// Refuses to drop the column `name` while an index or a row has it.
    fn check_unused(&self, old: &Definition, name: &str) -> Result<()> {
        // Before the rows, which take long to check and to write again.
        self.check_unindexed(old, name)?;
        let refusal = |key: &[u8]| {
            let [table, column] =
                [self.name(), name].map(|name| format!("\"{}\"", name.replace('"', "\"\"")));
            let mut columns = old.schema.iter().flat_map(Schema::columns);
            let loosening =
                match columns.any(|it| it.name == name && (!it.is_nullable || it.default.is_some())) {
                    true => format!(
                        "ALTER TABLE {table} ALTER {column} DROP NOT NULL, ALTER {column} DROP DEFAULT; "
                    ),
                    false => String::new(),
                };
            Error::invalid(format!(
                "cannot drop the column {} of {table}: the row {} has it, and no ALTER rewrites a row. First take it \
                 out of the rows with this SQL: {loosening}UPDATE {table} SET {column} = DEFAULT",
                quoted(name),
                quoted(key)
            ))
        };
        self.each_row(|key, value| {
            match members(value).into_iter().flatten().any(|(field, _)| field == name) {
                false => Ok(()),
                true => Err(refusal(key)),
            }
        })
    }

    /// Refuses to drop the column `name` while an index uses it, or a field inside it.
    fn check_unindexed(&self, old: &Definition, name: &str) -> Result<()> {
        let is_within = |field: &String| {
            field.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        if let Some(index) = old.indexes.iter().find(|index| index.fields().iter().any(is_within)) {
            let (table, column, index) = (self.name(), quoted(name), quoted(index.name()));
            return Err(Error::invalid(format!(
                "cannot drop the column {column} of {table:?}: drop the index {index} first"
            )));
        }
        Ok(())
    }

    /// Replaces the declaration with what `edit` makes of it. `may_misfit` if rows that fitted may cease to.
    fn declare(&self, edit: impl Fn(&Definition) -> Result<Option<Schema>>, may_misfit: bool) -> Result<()> {
        let is_exclusive = self.catalogue.can_lock_tables;
        let (mut new, mut fallback) = (None, None);
        let change = |entry: &mut Entry| {
            new = edit(&entry.definition)?;
            if let Some((old, new)) = entry.definition.schema.as_ref().zip(new.as_ref()) {
                let is_kept = |name: &str| new.columns().iter().any(|column| column.name == name);
                let mut dropped = old.columns().iter().filter(|column| !is_kept(&column.name));
                dropped.try_for_each(|column| self.check_unindexed(&entry.definition, &column.name))?;
            }
            let old = std::mem::replace(&mut entry.definition.schema, new.clone());
            // What builds on a provisional declaration is provisional too.
            fallback = entry.fallback.take().or(may_misfit.then_some(old)).filter(|_| new.is_some());
            new.iter().filter(|_| fallback.is_some()).try_for_each(|schema| self.check_rows(schema))?;
            entry.fallback = fallback.clone().filter(|_| !is_exclusive);
            Ok(())
        };
        if is_exclusive {
            return self.change_exclusively(change);
        }
        self.table.catch_up()?;
        self.change(change)?;
        // Writers cannot be shut out, so the rows are checked again once every lease on the old entry has run out.
        blocking(|| std::thread::sleep(2 * LEASE));
        new.zip(fallback).map_or(Ok(()), |(schema, fallback)| self.settle(&schema, &fallback))
    }

    /// Confirms the provisional declaration `schema` if the rows still fit it, and otherwise withdraws it. If a later
    /// one has been built on it, that one's own check does so.
    fn settle(&self, schema: &Schema, fallback: &Option<Schema>) -> Result<()> {
        let is_current = |entry: &Entry| entry.definition.schema.as_ref() == Some(schema);
        if let Err(error) = self.table.catch_up().and_then(|()| self.check_rows(schema)) {
            let withdraw = |entry: &mut Entry| {
                if is_current(entry)
                    && let Some(earlier) = entry.fallback.take()
                {
                    entry.definition.schema = earlier;
                }
                Ok(())
            };
            return Err(match uncancelled(|| self.change(withdraw)) {
                Ok(()) => error,
                Err(cause) => error.followed_by(format!(". The declaration could not be withdrawn: {cause}")),
            });
        }
        self.change(|entry| {
            if is_current(entry) {
                entry.fallback = None;
            } else if entry.fallback.as_ref() == Some(fallback) {
                entry.fallback = Some(Some(schema.clone()));
            } else if entry.definition.schema == *fallback {
                let name = self.name();
                return Err(Error::invalid(format!(
                    "another change withdrew the columns of {name:?}: try again"
                )));
            }
            Ok(())
        })
    }

    fn check_rows(&self, schema: &Schema) -> Result<()> {
        let refusal =
            |cause| Error::invalid(format!("cannot declare the columns of {:?}: {cause}", self.name()));
        self.each_row(|key, value| schema.check(key, value).map_err(refusal))
    }

    fn each_row(&self, check: impl Fn(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        self.table.read(|snapshot| {
            let mut rows = snapshot.scan(&Scan::all());
            while let Some((key, value)) = rows.next_row()? {
                check(key, value)?;
            }
            Ok(())
        })
    }
}
