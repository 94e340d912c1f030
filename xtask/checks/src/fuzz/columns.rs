//! Runs of columns.

use std::collections::BTreeMap;

use keyfold::Filter;
use keyfold::index::{Direction, KeyRange, Result, Run, RunBuilder};
use keyfold::rows::field;
use keyfold::wire::{Reader, varint};
use keyfold_columns::{
    BlockEncoder, ColumnCursor, ColumnRun, ColumnRunBuilder, EntryBuffer, FieldReader, Form, Selector,
};

use super::{Target, samples_of};

const HEAD: &[u8] = b"\0\0\0";
const FIELDS: [&str; 6] = ["a", "b", "c", "d.e", "d", "rare"];
const ROWS: &str = r#"{"a":1.50,"b":"x","c":true,"d":{"e":-7}}
{"a":2,"b":"\u00e9","c":false,"d":{"e":[1],"rare":0}}
 { "b" : "x" , "a" : null , "d.e" : 1e3, "c" : true }
{"rare":"y","a":"text"}
not json"#;

/// The input is the parts of a run, each with its name, so that a change to one leaves the others readable.
pub(super) const COLUMNS: Target = Target {
    name: "columns",
    check: |input| {
        let mut reader = Reader::new(input);
        let parts: BTreeMap<_, _> =
            std::iter::from_fn(|| Some((reader.bytes().ok()?, reader.bytes().ok()?))).collect();
        let mut file = RunBuilder::new(Vec::new());
        parts.iter().for_each(|(name, part)| file.push(name, Some(part)).unwrap());
        // Good checksums over bad contents may give any rows, but only so many.
        let _ =
            ColumnRun::open(Run::from_bytes(file.finish().unwrap()).unwrap()).and_then(|run| read_all(&run));
    },
    samples: || {
        let long = Vec::from_iter((0..60).map(|row| format!(r#"{{"b":"{row}{}"}}"#, "ab".repeat(40))));
        let tables = [ROWS.into(), [ROWS; 12].join("\n"), long.join("\n")];
        Vec::from_iter(tables.iter().map(|rows| {
            let (mut parts, mut out) =
                (build(rows.as_bytes()).file().cursor(&KeyRange::all(), Direction::Forward), Vec::new());
            while let Some((name, part)) = parts.next_row().unwrap() {
                [name, part].into_iter().for_each(|bytes| varint::put_bytes(&mut out, bytes));
            }
            out
        }))
    },
};

/// Each line of the input is a row.
pub(super) const SHREDDER: Target = Target {
    name: "shredder",
    check: |input| {
        let (run, lines) = (build(input), Vec::from_iter(lines_of(input)));
        for (row, line) in (0_u16..).zip(&lines) {
            assert_eq!(run.entry(&row.to_be_bytes()).unwrap().flatten().unwrap(), [HEAD, line].concat());
        }
        let block = run.block(0).unwrap();
        let heads = block.heads().unwrap();
        let rows = Vec::from_iter((0..block.rows()).filter(|&row| heads.form(row) == Form::Shredded));
        for name in FIELDS {
            let mut reader = FieldReader::new(name);
            reader.read(&run, &block, &rows).unwrap();
            rows.iter()
                .enumerate()
                .for_each(|(at, &row)| assert_eq!(reader.column().value(at), field(lines[row], name)));
        }
    },
    samples: || samples_of([ROWS, &[ROWS; 3].join("\n")]),
};

/// The first few come twice, so that their fields get columns.
fn lines_of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = text.split(|&byte| byte == b'\n').take(200);
    lines.clone().chain(lines.take(3))
}

fn build(text: &[u8]) -> ColumnRun {
    let (mut entries, mut builder) = (EntryBuffer::default(), ColumnRunBuilder::new(Vec::new()));
    (0_u16..)
        .zip(lines_of(text))
        .for_each(|(row, line)| entries.push(&row.to_be_bytes(), Some(&[HEAD, line].concat())));
    builder.push(BlockEncoder::default().encode(&entries)).unwrap();
    ColumnRun::open(Run::from_bytes(builder.finish().unwrap()).unwrap()).unwrap()
}

fn read_all(run: &ColumnRun) -> Result<()> {
    let filter = Filter::all().field("a > 1").unwrap().or(Filter::all().field("b = x").unwrap()).unwrap();
    for number in run.blocks_in(&KeyRange::all()) {
        let block = run.block(number)?;
        for mut rows in [Vec::from_iter(0..block.rows()), vec![block.rows() - 1]] {
            for mut reader in FIELDS.map(FieldReader::new) {
                reader.read(run, &block, &rows)?;
                (0..rows.len()).for_each(|at| drop(reader.column().value(at)));
                reader.is_in_any(run, &block, &rows)?;
            }
            Selector::new(&filter.clone().contains("x").unwrap().prefix("").unwrap()).select(
                run,
                &block,
                &mut rows,
                |_| Ok(()),
            )?;
        }
    }
    for (direction, range) in
        [(Direction::Forward, KeyRange::all()), (Direction::Reverse, KeyRange::new([0, 2], Some(&[0, 40])))]
    {
        let mut cursor = ColumnCursor::new(run.clone(), &range, direction);
        cursor.judge_by(&filter, false);
        cursor.read_once();
        while cursor.advance()? {
            run.entry(cursor.entry()?.0)?;
        }
    }
    Ok(())
}
