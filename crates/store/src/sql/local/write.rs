//! What INSERT, UPDATE and DELETE share: their clauses, RETURNING, and the commit that is tried until it holds.

use std::sync::Arc;

use bytes::Bytes;
use keyfold_rows::sql::Span;
use keyfold_rows::sql::ast::{
    self, DescribeAlias, FromTable, Ident, SelectItem, SetExpr, TableObject, UpdateTableFromKind, With,
};
use keyfold_runtime::Reservation;
use keyfold_table::{Error, ErrorKind, ReplaceOptions, Result, Rows, SetCommit, TableSet};

use super::changes::Changes;
use super::insert::Insert;
use super::names;
use super::pinned::{self, PinnedTable};
use super::relations::Relations;
use super::run::{Run, noted, plan_lines};
use super::syntax::{self, column_name, table_name, written_table};
use super::target::{HIDDEN_COLUMNS, find_field, open_field};
use super::transaction::Transaction;
use super::update::{self, Assigned, Selection, parse_assignments};
use crate::sql::result::{QueryRows, ResultHead};
use crate::{Replacement, Request, TableBackend};

/// After so many conflicts a statement shuts other writers out while it runs. Otherwise a long one would lose for ever
/// to short ones, or to rows that expire.
const LOSSES_BEFORE_LOCKING: u64 = 2;

/// What is wanted of a statement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run,
    Explain,
    /// To run it, and give its plan in place of its rows.
    Analyze,
}

pub(super) fn without_explain(run: &Run<'_>, statement: ast::Statement) -> Result<(Purpose, ast::Statement)> {
    let ast::Statement::Explain {
        describe_alias,
        mut analyze,
        verbose,
        query_plan,
        estimate,
        statement,
        format,
        options,
    } = statement
    else {
        return Ok((Purpose::Run, statement));
    };
    run.refuse_any(&[
        (describe_alias != DescribeAlias::Explain, "DESCRIBE of a statement"),
        (verbose, "EXPLAIN VERBOSE"),
        (query_plan, "EXPLAIN QUERY PLAN"),
        (estimate, "EXPLAIN ESTIMATE"),
        (format.is_some(), "EXPLAIN FORMAT"),
    ])?;
    for option in options.into_iter().flatten() {
        analyze = match &*option.to_string().to_lowercase() {
            "analyze" | "analyze true" => true,
            "analyze false" => false,
            _ => return Err(run.unsupported(format_args!("EXPLAIN ({option})"), option.name.span)),
        };
    }
    Ok((if analyze { Purpose::Analyze } else { Purpose::Explain }, *statement))
}

pub(super) struct Write {
    table: Ident,
    selection: Selection,
    change: Change,
    returning: Option<Vec<SelectItem>>,
}

enum Change {
    Insert(Box<Insert>),
    Update(Vec<Assigned>),
    Delete,
}

impl Write {
    pub(super) fn parse(run: &Run<'_>, statement: ast::Statement) -> Result<Self> {
        let (with, statement) = match statement {
            ast::Statement::Query(query) if syntax::is_bare(&query) => match *query.body {
                SetExpr::Insert(inner) | SetExpr::Update(inner) | SetExpr::Delete(inner) => {
                    (query.with, inner)
                }
                body => return Err(run.unsupported(syntax::opening(&body), Span::empty())),
            },
            _ => (None, statement),
        };
        let write = match statement {
            ast::Statement::Insert(insert) => Self::insert(run, with, insert),
            ast::Statement::Update(update) => Self::update(run, with, update),
            ast::Statement::Delete(delete) => Self::delete(run, with, delete),
            _ => Err(run.unsupported("ORDER BY, LIMIT or FOR after a write", Span::empty())),
        }?;
        run.check_per_row(&write.returning, "RETURNING")?;
        let has_star = write.returning.iter().flatten().any(|item| matches!(item, SelectItem::Wildcard(_)));
        run.refuse_any(&[(
            has_star && !write.selection.others.is_empty(),
            "RETURNING * with FROM or USING",
        )])?;
        Ok(write)
    }

    fn insert(run: &Run<'_>, with: Option<With>, insert: ast::Insert) -> Result<Self> {
        let ast::Insert {
            insert_token: _,
            optimizer_hints: _,
            or,
            ignore,
            into: _,
            table,
            table_alias,
            columns,
            by_name,
            overwrite,
            source,
            assignments,
            partitioned,
            after_columns,
            overriding,
            has_table_keyword: _,
            on,
            returning,
            output,
            replace_into,
            priority,
            insert_alias,
            settings,
            format_clause,
            multi_table_insert_type,
            multi_table_into_clauses,
            multi_table_when_clauses,
            multi_table_else_clause,
        } = insert;
        let has_several_tables = multi_table_insert_type.is_some()
            || !multi_table_into_clauses.is_empty()
            || !multi_table_when_clauses.is_empty()
            || multi_table_else_clause.is_some();
        run.refuse_some(or.map(|or| format!("INSERT {or}")))?;
        run.refuse_some(priority)?;
        run.refuse_any(&[
            (ignore, "INSERT IGNORE"),
            (by_name, "INSERT BY NAME"),
            (overwrite, "INSERT OVERWRITE"),
            (!assignments.is_empty(), "INSERT … SET"),
            (partitioned.is_some() || !after_columns.is_empty(), "PARTITION"),
            (overriding.is_some(), "OVERRIDING"),
            (output.is_some(), "OUTPUT"),
            (replace_into, "REPLACE"),
            (insert_alias.is_some(), "an alias for the rows of an INSERT"),
            (settings.is_some(), "SETTINGS"),
            (format_clause.is_some(), "FORMAT"),
            (has_several_tables, "an INSERT into several tables"),
        ])?;
        let TableObject::TableName(name) = &table else {
            return Err(run.unsupported(format_args!("writing to {table}"), Span::empty()));
        };
        let table = table_name(run, name)?;
        let alias = table_alias.map_or_else(|| table.clone(), |alias| alias.alias);
        let columns = columns.iter().map(|name| column_name(run, name)).collect::<Result<_>>()?;
        let change =
            Change::Insert(Insert::parse(run, with.clone(), alias.clone(), columns, source, on)?.into());
        Ok(Self {
            table,
            selection: Selection { with, alias, others: Vec::new(), condition: None, is_by_key: false },
            change,
            returning,
        })
    }

    fn update(run: &Run<'_>, with: Option<With>, update: ast::Update) -> Result<Self> {
        let ast::Update {
            update_token: _,
            optimizer_hints: _,
            table,
            on_cluster,
            assignments,
            from,
            selection: condition,
            returning,
            output,
            or,
            order_by,
            limit,
            settings,
        } = update;
        run.refuse_some(or.map(|or| format!("UPDATE {or}")))?;
        run.refuse_any(&[
            (on_cluster.is_some(), "ON CLUSTER"),
            (output.is_some(), "OUTPUT"),
            (!order_by.is_empty() || limit.is_some(), "UPDATE with ORDER BY or LIMIT"),
            (settings.is_some(), "SETTINGS"),
        ])?;
        let (table, alias) = written_table(run, table)?;
        let others = match from {
            Some(UpdateTableFromKind::AfterSet(others) | UpdateTableFromKind::BeforeSet(others)) => others,
            None => Vec::new(),
        };
        let change = Change::Update(parse_assignments(run, assignments)?);
        Ok(Self {
            table,
            selection: Selection { with, alias, others, condition, is_by_key: false },
            change,
            returning,
        })
    }

    fn delete(run: &Run<'_>, with: Option<With>, delete: ast::Delete) -> Result<Self> {
        let ast::Delete {
            delete_token: _,
            optimizer_hints: _,
            tables,
            from: FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from),
            on_cluster,
            using,
            selection: condition,
            returning,
            output,
            order_by,
            limit,
            settings,
        } = delete;
        run.refuse_any(&[
            (on_cluster.is_some(), "ON CLUSTER"),
            (output.is_some(), "OUTPUT"),
            (!order_by.is_empty() || limit.is_some(), "DELETE with ORDER BY or LIMIT"),
            (settings.is_some(), "SETTINGS"),
        ])?;
        let (Ok([only]), true) = (<[_; 1]>::try_from(from), tables.is_empty()) else {
            return Err(run.unsupported("a DELETE from several tables", Span::empty()));
        };
        let (table, alias) = written_table(run, only)?;
        let selection =
            Selection { with, alias, others: using.unwrap_or_default(), condition, is_by_key: false };
        Ok(Self { table, selection, change: Change::Delete, returning })
    }

    /// Its table and its rows, if it only inserts [plain values](Insert::is_plain).
    pub(super) fn into_plain_insert(self) -> Option<(Ident, Box<Insert>)> {
        match self.change {
            Change::Insert(insert) if insert.is_plain() && self.returning.is_none() => {
                Some((self.table, insert))
            }
            _ => None,
        }
    }

    /// `names` are the tables and views that it reads.
    pub(super) fn run(
        &self,
        run: &Run<'_>,
        mut names: Vec<Ident>,
        purpose: Purpose,
        mut transaction: Option<&mut Transaction>,
    ) -> Result<QueryRows> {
        if !names.contains(&self.table) {
            names.push(self.table.clone());
        }
        // Where a snapshot takes the writers' locks, it cannot be taken under one.
        let (mut losses, may_lock) = (0, run.store.logs().abilities().consistent_ends);
        let mut contended = None;
        loop {
            let set = contended.take().map(|table| TableSet::of(Some(table)));
            let lock = match set.as_ref().map(TableSet::begin).transpose() {
                Err(error) if error.kind() == ErrorKind::Dropped => None,
                lock => lock?,
            };
            let relations = Relations::load(run, &names, transaction.as_deref_mut())?;
            let name = relations.table(&self.table)?.name;
            if let Some(result) = self.attempt(relations, purpose, transaction.as_deref_mut(), lock)? {
                return Ok(result);
            }
            losses += 1;
            if may_lock && losses >= LOSSES_BEFORE_LOCKING {
                contended = run.store.table(&name)?.live_if_any()?;
            }
        }
    }

    /// Gives `None` if another writer came first. `lock` has shut those out since before `relations` were loaded.
    fn attempt(
        &self,
        mut relations: Relations<'_>,
        purpose: Purpose,
        transaction: Option<&mut Transaction>,
        lock: Option<SetCommit<'_>>,
    ) -> Result<Option<QueryRows>> {
        let (run, table) = (relations.run, relations.table(&self.table)?);
        let mut plan = (purpose != Purpose::Run).then(|| self.explain(&mut relations, &table)).transpose()?;
        if let Some(lines) = plan.take_if(|_| purpose == Purpose::Explain) {
            return Ok(Some(plan_lines(lines)));
        }
        let needs_conditions =
            !matches!(&self.change, Change::Insert(insert) if insert.generates_keys(&table));
        if transaction.is_some() && !run.store.takes_conditions() {
            let message = "on Kafka, a write in a transaction needs a role: use the store of the role's leader, or \
                           autocommit";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if needs_conditions && !run.store.takes_conditions() {
            let message = "on Kafka, UPDATE, DELETE and an INSERT that gives keys need a role, since each depends on \
                           the rows that are there: use the store of the role's leader, or put and delete";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let mut changes = Changes::new(table, run.store.budget(), self.returning.is_some());
        match &self.change {
            Change::Insert(insert) => insert.run(&mut relations, &mut changes),
            Change::Update(assigned) => {
                update::update(&mut relations, &self.selection, assigned, &mut changes)
            }
            Change::Delete => update::delete(&mut relations, &self.selection, &mut changes),
        }?;
        let (mut head, returned) = self.returned(&mut relations, &mut changes)?;
        if run.describing().is_some() {
            return Ok(Some(plan.map_or_else(|| QueryRows::of(head), plan_lines)));
        }
        if let Some(check) = run.typing.and_then(|it| it.check_returned.as_ref()).filter(|_| plan.is_none()) {
            check(&head, &returned)?;
        }
        // While they share the transaction's writes, adding to those would copy them.
        drop(relations);
        let Changes { mut table, writes, count, notes, pending_bytes, mut memory, .. } = changes;
        table.writes = Arc::default();
        if let Some(transaction) = transaction {
            transaction.write(&table.name, writes, pending_bytes);
        } else {
            let table = PinnedTable { writes: writes.into(), ..table };
            let committed = match lock {
                Some(lock) => pinned::commit_locked(lock, table),
                None => pinned::commit(run.store, [table], needs_conditions),
            };
            match committed {
                Err(error) if error.kind() == ErrorKind::ConditionFailed => return Ok(None),
                outcome => outcome?,
            }
        }
        if let Some(mut lines) = plan {
            lines[0] += &format!(" (rows: {count}, time: {:.1?})", run.asked.elapsed());
            return Ok(Some(plan_lines(lines)));
        }
        (head.changed, head.notes) = (Some(count), notes);
        memory.resize(returned.iter().map(Bytes::len).sum());
        Ok(Some(QueryRows::new(head, held_rows(returned, memory))))
    }

    fn explain(&self, relations: &mut Relations<'_>, table: &PinnedTable) -> Result<Vec<String>> {
        let mut explain = |assigned| {
            let query = self.selection.query(relations, table, assigned);
            relations.plan(&query)?.explain()
        };
        let (verb, lines) = match &self.change {
            Change::Update(assigned) => ("Update", explain(assigned)?),
            Change::Delete => ("Delete from", explain(&[])?),
            Change::Insert(insert) => ("Insert into", insert.explain(relations)?),
        };
        let lines = lines.into_iter().map(|line| format!("  {line}"));
        Ok([format!("{verb} {}", table.name)].into_iter().chain(lines).collect())
    }

    /// The result of RETURNING. It is computed before the commit, so that an error in it writes nothing.
    fn returned(
        &self,
        relations: &mut Relations<'_>,
        changes: &mut Changes,
    ) -> Result<(ResultHead, Vec<Bytes>)> {
        let Some((items, mut affected)) = self.returning.as_ref().zip(changes.affected.take()) else {
            return Ok(Default::default());
        };
        // Callers match an INSERT's rows to its VALUES by their order, and a table is read in the order of its keys.
        let mut names_key = false;
        syntax::each_path(items, |path| {
            names_key |= path.iter().any(|part| part.value.eq_ignore_ascii_case("_key"))
        });
        if matches!(self.change, Change::Insert(_)) && !names_key {
            affected
                .iter_mut()
                .zip(1..)
                .for_each(|((key, _), place): (_, u64)| *key = format!("#{place:010}").into());
        }
        let name = format!("{} (written)", changes.table.name);
        let rows = affected.into_iter().map(|(key, value)| (key, Some(value))).collect();
        let rows = match relations.run.describing() {
            Some(_) => self.with_new_fields(&changes.table, &name)?.relation(relations.run.store),
            None => changes.table.relation_of(&name, rows),
        };
        let from = vec![syntax::aliased(relations.add(&name, rows), &self.selection.alias)];
        let query = syntax::select(&self.selection.with, items.clone(), from, None);
        let planned = relations.plan_over_part(&query, &name, &changes.table)?;
        let (head, rows) = relations.run.result(planned)?.into_parts();
        let keep =
            |row: Result<(Bytes, Bytes)>| row.and_then(|(_, row)| changes.keep(row.len()).map(|()| row));
        Ok((head, rows.map(keep).collect::<Result<_>>()?))
    }

    /// Only an undeclared table's rows tell its fields and their types. So to describe RETURNING, a copy called `name`
    /// gets a row that has JSON in each field that this would add.
    fn with_new_fields(&self, table: &PinnedTable, name: &str) -> Result<PinnedTable> {
        let written = match &self.change {
            _ if table.schema.is_some() => Vec::new(),
            Change::Insert(insert) => Vec::from_iter(&insert.columns),
            Change::Update(assigned) => assigned.iter().map(|it| &it.column).collect(),
            Change::Delete => Vec::new(),
        };
        let (mut table, mut row) = (table.clone(), b"{".to_vec());
        for column in written {
            if names::pick(column, HIDDEN_COLUMNS.into_iter())?.is_none()
                && find_field(&table.source(), column)?.is_none()
            {
                open_field(&mut row, &column.value);
                row.extend(b"{}");
            }
        }
        if row.len() > 1 {
            row.push(b'}');
            Arc::make_mut(&mut table.writes).insert(Bytes::from_static(b"\xff"), Some(row.into()));
            table.name = name.into();
        }
        Ok(table)
    }
}

/// `rows`, which keep `memory` until they are dropped.
fn held_rows(rows: Vec<Bytes>, memory: Reservation) -> Rows {
    Rows::from_pairs(rows.into_iter().map(move |row| {
        let _held = &memory;
        ("", row)
    }))
}

pub(super) fn truncate(
    run: &Run<'_>,
    truncate: ast::Truncate,
    transaction: Option<&mut Transaction>,
) -> Result<QueryRows> {
    let ast::Truncate { table_names, partitions, table: _, if_exists, identity, cascade, on_cluster } =
        truncate;
    run.refuse_any(&[
        (partitions.is_some(), "PARTITION"),
        (if_exists, "TRUNCATE IF EXISTS"),
        (identity.is_some(), "RESTART or CONTINUE IDENTITY"),
        (cascade.is_some(), "TRUNCATE with CASCADE or RESTRICT"),
        (on_cluster.is_some(), "ON CLUSTER"),
    ])?;
    let [ast::TruncateTableTarget { name, only: false, has_asterisk: false }] = &table_names[..] else {
        return Err(run.unsupported("TRUNCATE of anything but one table", Span::empty()));
    };
    let table = table_name(run, name)?;
    if transaction.is_some() || !run.store.logs().abilities().atomic_batches {
        let selection = Selection {
            with: None,
            alias: table.clone(),
            others: Vec::new(),
            condition: None,
            is_by_key: false,
        };
        let delete = Write { table, selection, change: Change::Delete, returning: None };
        delete.run(run, Vec::new(), Purpose::Run, transaction)?;
    } else if let Some(name) = names::table(run, &table, false)? {
        // A replacement keeps no key in memory.
        let (nothing, options) =
            (Rows::from_pairs([("", ""); 0]), ReplaceOptions { dry_run: false, allow_mass_removal: true });
        run.store.table(&name)?.call(Request::Replace(Replacement::Rows(nothing), options))?;
    }
    Ok(noted(Vec::new()))
}
