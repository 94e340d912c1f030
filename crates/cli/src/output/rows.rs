//! Prints a stream of rows.

use std::io::ErrorKind;

use keyfold::formats::CsvExport;
use keyfold::store::json;
use keyfold::wire::Value;
use keyfold::{ColumnType, ResultColumn, Rows, Table, Type, rows};

use super::grid::{Grid, GridCell};
use super::{Format, Out, shown};
use crate::chosen_fields::ChosenFields;

/// What is printed of each row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowShape {
    /// A table's rows: key and value.
    Keyed,
    /// Results, such as groups: the value alone, which is a JSON object.
    Objects,
}

pub(crate) fn print_rows(format: Format, shape: RowShape, rows: Rows) -> anyhow::Result<()> {
    write_rows(format, shape, rows, Out::new())
}

/// Prints the result of a SQL statement. In CSV it has a header even if it has no rows.
pub(crate) fn print_result(
    format: Format,
    columns: &[ResultColumn],
    rows: Rows,
    mut out: Out,
) -> anyhow::Result<()> {
    if format != Format::Csv {
        return write_rows(format, RowShape::Objects, rows, out);
    }
    let mut export = CsvExport::new(false);
    columns.iter().for_each(|column| export.declare(&column.name, column.ty == Type::Json));
    write_csv(export, rows, &mut out)?;
    Ok(out.flush()?)
}

fn write_rows(format: Format, shape: RowShape, mut rows: Rows, mut out: Out) -> anyhow::Result<()> {
    match format {
        Format::Jsonl => {
            while let Some((key, value)) = rows.next_row()? {
                match shape {
                    RowShape::Keyed => out.line_with(|line| json::row(line, key, value))?,
                    RowShape::Objects => out.line(value)?,
                }
            }
        }
        Format::Table => {
            let mut grid = Grid::default();
            let filled = fill_grid(&mut grid, &mut out, shape, rows);
            // The rows that came before an error are shown too.
            grid.print_page(&mut out)?;
            filled?;
        }
        Format::Csv => write_csv(CsvExport::new(shape == RowShape::Keyed), rows, &mut out)?,
    }
    Ok(out.flush()?)
}

/// Prints rows of `table`. In CSV it has the columns that are chosen or declared, in the form that an import reads back.
pub(crate) fn print_table_rows(
    format: Format,
    table: &Table,
    mut rows: Rows,
    chosen: Option<&ChosenFields>,
) -> anyhow::Result<()> {
    if let Some(chosen) = chosen {
        rows = chosen.of_each(rows);
    }
    // On Kafka, a reader needs no right to the catalogue.
    let schema = (format == Format::Csv).then(|| table.definition().ok()?.schema).flatten();
    let columns = schema.as_ref().map_or(&[][..], |schema| schema.columns());
    if format != Format::Csv || (columns.is_empty() && chosen.is_none()) {
        return print_rows(format, RowShape::Keyed, rows);
    }
    let (mut export, mut out) = (CsvExport::new(true), Out::new());
    let is_json =
        |name: &str| columns.iter().any(|column| column.name == name && column.kind == ColumnType::Json);
    match chosen {
        Some(chosen) => chosen.names().iter().for_each(|name| export.declare(name, is_json(name))),
        None => {
            columns.iter().for_each(|column| export.declare(&column.name, column.kind == ColumnType::Json))
        }
    }
    write_csv(export, rows, &mut out)?;
    Ok(out.flush()?)
}

fn write_csv(mut export: CsvExport, mut rows: Rows, out: &mut Out) -> anyhow::Result<()> {
    let mut gather = || -> anyhow::Result<()> {
        while let Some((key, value)) = rows.next_row()? {
            match export.push(key, value) {
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    anyhow::bail!("{error}; use --output jsonl")
                }
                pushed => pushed?,
            }
        }
        Ok(())
    };
    // As in the other formats, the rows before an error are printed.
    let gathered = gather();
    export.finish(|line| out.line(line))?;
    gathered
}

/// Prints a few JSON objects, each of which `write` makes from an item.
pub(crate) fn print_objects<T>(
    format: Format,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Vec<u8>, T),
) -> anyhow::Result<()> {
    let pairs = items.into_iter().map(|item| {
        let mut object = Vec::new();
        write(&mut object, item);
        ([], object)
    });
    print_rows(format, RowShape::Objects, Rows::from_pairs(pairs.collect::<Vec<_>>()))
}

fn fill_grid(grid: &mut Grid, out: &mut Out, shape: RowShape, mut rows: Rows) -> anyhow::Result<()> {
    while let Some((key, value)) = rows.next_row()? {
        if shape == RowShape::Keyed {
            grid.add(&GridCell { column: "KEY", is_field: false, bytes: key, is_text: true });
        }
        match rows::members(value).filter(|members| !members.is_empty()) {
            Some(members) => members.iter().for_each(|(column, raw)| {
                let value = raw.value();
                let bytes = shown(&value, *raw);
                let is_text = !matches!(value, Value::Null | Value::Number(_));
                grid.add(&GridCell { column, is_field: true, bytes, is_text });
            }),
            None => grid.add(&GridCell { column: "VALUE", is_field: false, bytes: value, is_text: true }),
        }
        grid.end_row(out)?;
    }
    Ok(())
}
