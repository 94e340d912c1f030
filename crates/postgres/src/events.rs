//! The rows of a SUBSCRIBE: each has an event, a key and a position, and then the query's columns.

use keyfold_rows::{Raw, SqlType};
use keyfold_store::sql::ResultColumn;
use keyfold_table::{Change, ChangeKind, Result, Token};
use keyfold_wire::write_json_string;

use crate::error::PgResult;
use crate::rows::{Cells, Framing, RowEncoder, cells_of, has_fields};

const LEADING: [&str; 3] = ["event", "key", "position"];

/// Writes the events of a live query as rows.
#[derive(Debug)]
pub struct EventEncoder {
    rows: RowEncoder,
    columns: Vec<(String, SqlType)>,
    /// The first cell that has held an error since the last warning, and how many have.
    failed: Option<(String, u64)>,
}

impl EventEncoder {
    /// The columns of a subscription to a query with the columns `own`. One whose name is taken gets a suffix.
    pub fn columns_for(own: &[(String, SqlType)]) -> Vec<(String, SqlType)> {
        let mut columns = Vec::from(LEADING.map(|name| (name.to_owned(), SqlType::Text)));
        for (name, ty) in own {
            let is_free = |other: &String| own.iter().all(|(taken, _)| taken != other);
            let renamed =
                LEADING.contains(&&**name).then(|| (1..).map(|n| format!("{name}_{n}")).find(is_free));
            columns.push((renamed.flatten().unwrap_or_else(|| name.clone()), *ty));
        }
        columns
    }

    /// For a client that was told of `columns`, and a query that now has those in `own`.
    pub fn new(
        columns: &[(String, SqlType)],
        own: &[ResultColumn],
        formats: &[i16],
        framing: Framing,
    ) -> PgResult<Self> {
        let given = Self::columns_for(&Vec::from_iter(own.iter().map(|it| (it.name.clone(), SqlType::Json))));
        let rows = RowEncoder::new(columns.into(), formats, framing)?
            .reading(given.iter().map(|(name, _)| &**name), has_fields(own));
        let typed =
            |(name, ty): (String, _)| columns.iter().find(|it| it.0 == name).cloned().unwrap_or((name, ty));
        Ok(Self { rows, columns: given.into_iter().map(typed).collect(), failed: None })
    }

    /// Appends a row for `change`. That of a remove has the values that it had.
    pub fn put_change(&mut self, out: &mut Vec<u8>, change: &Change<'_>) -> Result<()> {
        let event: &[u8] = match change.kind {
            ChangeKind::Insert => br#""insert""#,
            ChangeKind::Update => br#""update""#,
            ChangeKind::Remove => br#""remove""#,
        };
        let mut key = Vec::with_capacity(change.key.len() + 8);
        write_json_string(&mut key, change.key);
        let mut cells = Cells::from_slice(&[Raw::from_valid(event), Raw::from_valid(&key), Raw::NULL]);
        cells.extend(cells_of(change.new.or(change.old).unwrap_or(b"{}"))?);
        // A cell that cannot be evaluated never stops a live query, but only a column of JSON can show it.
        for (cell, (name, ty)) in cells.iter_mut().zip(&self.columns) {
            if *ty != SqlType::Json && cell.as_bytes().starts_with(br#"{"error":"#) {
                let (key, error) =
                    (String::from_utf8_lossy(change.key), String::from_utf8_lossy(cell.as_bytes()));
                if change.kind != ChangeKind::Remove {
                    let first =
                        || (format!("the column {name:?} of the row {key} is sent as null: {error}"), 0);
                    self.failed.get_or_insert_with(first).1 += 1;
                }
                *cell = Raw::NULL;
            }
        }
        self.rows.put_cells(out, &cells)
    }

    /// Appends a row for `ready`, `commit` or `reset`.
    pub fn put_mark(&self, out: &mut Vec<u8>, event: &str, position: Option<&Token>) -> Result<()> {
        let (event, position) =
            (format!("\"{event}\""), position.map_or("null".into(), |token| format!("\"{token}\"")));
        self.rows.put_cells(
            out,
            &[Raw::from_valid(event.as_bytes()), Raw::NULL, Raw::from_valid(position.as_bytes())],
        )
    }

    /// What to tell of the cells that were sent as null since the last call.
    pub fn take_warning(&mut self) -> Option<String> {
        let (first, count) = self.failed.take()?;
        Some(if count > 1 { format!("{first}. So are {} more cells", count - 1) } else { first })
    }
}
