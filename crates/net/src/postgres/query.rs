//! Runs one of the store's statements on a thread that may block, and settles the types of its result.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use keyfold_postgres::{
    CatalogQuery, Columns, Framing, PgError, PgResult, RowEncoder, Settings, has_fields, translate_with,
    widen_to_fit,
};
use keyfold_store::sql::{LocalSession, ResultHead, Statement};
use keyfold_table::{Error, Result, Rows};

use super::result::{ResultStream, Source};
use crate::server::cursors::Holds;
use crate::server::part::Part;
use crate::server::sql_queues::Tables;
use crate::server::state::ServerState;

/// How a result is to be sent.
pub(super) struct Shape {
    /// Those that the client has been told of, if it has.
    pub(super) columns: Option<Columns>,
    pub(super) formats: Vec<i16>,
    pub(super) framing: Framing,
}

impl Shape {
    fn encoder(&self, columns: &Columns, head: &ResultHead) -> PgResult<RowEncoder> {
        let names = head.columns.iter().map(|column| &*column.name);
        let encoder = RowEncoder::new(Arc::clone(columns), &self.formats, self.framing.clone())?;
        Ok(encoder.reading(names, has_fields(&head.columns)))
    }

    /// The columns with which all the `rows` of a write can be sent. An error after its commit would have it run twice.
    fn fit(&self, head: &ResultHead, rows: &[Bytes]) -> Result<Columns> {
        let columns = match &self.columns {
            Some(told) => Arc::clone(told),
            None => {
                let mut columns = head.typed_columns();
                rows.iter().try_for_each(|row| widen_to_fit(&mut columns, row))?;
                columns.into()
            }
        };
        let encoder = self.encoder(&columns, head).map_err(|error| Error::invalid(error.message))?;
        let mut message = Vec::new();
        for row in rows {
            encoder.put(&mut message, row)?;
            message.clear();
        }
        Ok(columns)
    }
}

/// A result's first rows, each after its length, and then the others.
struct Ahead {
    first: Bytes,
    rest: Option<Rows>,
}

impl Ahead {
    fn read(server: &ServerState, mut rows: Rows) -> Result<Self> {
        let mut part = Part::patient(server.budget());
        let has_more = part.fill(&mut rows, |out, _, row| {
            out.extend((row.len() as u32).to_le_bytes());
            out.extend_from_slice(row);
        })?;
        Ok(Self { first: part.finish(), rest: has_more.then_some(rows) })
    }

    fn next_first(first: &mut Bytes) -> Option<Bytes> {
        first.try_get_u32_le().ok().map(|len| first.split_to(len as usize))
    }

    /// Says whether more may follow.
    fn fill(&mut self, part: &mut Part, encoder: &RowEncoder) -> Result<bool> {
        while !part.is_full() {
            let first = Self::next_first(&mut self.first);
            let row = match (&first, &mut self.rest) {
                (None, Some(rest)) => rest.next_row()?.map(|(_, row)| row),
                _ => first.as_deref(),
            };
            let Some(row) = row else { return Ok(false) };
            encoder.put(part.room_for(row.len())?, row)?;
        }
        Ok(true)
    }
}

/// Gives `work` the `statement` and its session, or their stand-ins if it reads the system catalogs. Unless it `is_run`,
/// those are left empty.
pub(super) fn through_catalog<T>(
    (server, settings): (&ServerState, &Settings),
    local: &mut LocalSession,
    (statement, is_run): (Statement, bool),
    work: impl FnOnce(&mut LocalSession, Statement) -> PgResult<T>,
) -> PgResult<T> {
    let _parsing = server.room_to_parse(statement.parsed_len())?;
    let values = is_run.then_some(&statement.parameters);
    let Some(CatalogQuery { store, text }) =
        translate_with(&server.store, settings, &statement.text, values)?
    else {
        return work(local, statement);
    };
    let mut catalog = LocalSession::new(store);
    catalog.infer_types();
    // An error's place would be in text that the client has never seen.
    work(&mut catalog, Statement { in_transaction: false, text, ..statement })
        .map_err(|error| PgError { position: None, ..error.placed_in("", "") })
}

/// The result of `statement` with its first part made, and its notes.
///
/// The types of undeclared fields may be those of an earlier state, and a sum may outgrow its type. So unless the client
/// has been told them already, they are checked against the first rows.
pub(super) fn run(
    server: &ServerState,
    local: &mut LocalSession,
    statement: Statement,
    shape: Shape,
) -> PgResult<(ResultStream, Vec<String>)> {
    let (shape, checked) = (Rc::new(shape), Rc::new(Cell::new(None)));
    let check = {
        let (shape, checked) = (Rc::clone(&shape), Rc::clone(&checked));
        move |head: &ResultHead, rows: &[Bytes]| shape.fit(head, rows).map(|fit| checked.set(Some(fit)))
    };
    let (head, rows) = local.run_checked(&statement, Box::new(check))?.into_parts();
    // A client takes an error to mean that nothing was stored.
    let after_commit = |error: Error| match head.changed.is_some() && !head.in_transaction {
        true => error.followed_by(". The write itself has been stored"),
        false => error,
    };
    let mut ahead = Ahead::read(server, rows).map_err(after_commit)?;
    let settled = checked.take().or_else(|| shape.columns.clone());
    let (mut is_settled, mut is_stale) = (settled.is_some(), head.has_stale_types);
    let mut columns = settled.unwrap_or_else(|| head.typed_columns().into());
    loop {
        let (names, encoder) =
            (head.columns.iter().map(|column| &*column.name), shape.encoder(&columns, &head)?);
        let (mut part, first) = (Part::patient(server.budget()), ahead.first.clone());
        // Only the first rows can be read again.
        let rest = ahead.rest.take();
        let filled = ahead.fill(&mut part, &encoder);
        ahead.rest = rest;
        let has_more = ahead.rest.is_some() || filled == Ok(true);
        if !is_settled && is_stale && (has_more || filled.is_err()) {
            let fresh = local.describe(&statement)?.columns;
            columns = if fresh.iter().map(|(name, _)| &**name).eq(names) { fresh.into() } else { columns };
            (ahead.first, is_stale) = (first, false);
        } else if !is_settled && filled.is_err() {
            let (mut wider, mut rows) = (columns.to_vec(), first.clone());
            std::iter::from_fn(|| Ahead::next_first(&mut rows))
                .try_for_each(|row| widen_to_fit(&mut wider, &row))?;
            (ahead.first, columns, is_settled) = (first, wider.into(), true);
        } else {
            let source = match filled {
                Err(error) => Source::Failed(after_commit(error)),
                Ok(_) if !has_more => Source::Ended,
                Ok(_) => {
                    let permit = server.admit_stream(0).map_err(after_commit)?;
                    let fill = Box::new(move |part: &mut Part| ahead.fill(part, &encoder));
                    let queue = server.sql_queues.of(Tables::named_in(&statement.text));
                    Source::Cursor(server.cursors.add(&queue, Holds::Query, fill), permit)
                }
            };
            let mut stream = ResultStream::new(columns, part.finish(), source);
            stream.changed = head.changed;
            return Ok((stream, head.notes));
        }
    }
}
