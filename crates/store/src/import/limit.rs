//! Keeps a row that the log would refuse from ending an import half-way.

use keyfold_formats::Checked;
use keyfold_log::Batch;
use keyfold_table::{Error, ErrorKind, Result};

use super::ImportOptions;
use super::records::Records;
use crate::Table;

/// Fails if a row is past the limit of the table's own log, as a Kafka topic has. That is known only once the
/// table exists, so this comes after every other check, and may make the table.
pub(super) fn check(
    table: &Table,
    records: Records<'_>,
    checked: &Checked,
    options: &ImportOptions,
) -> Result<()> {
    let is_missing = table.live().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    if is_missing && checked.records > 0 && !options.dry_run {
        table.write(&Batch::new())?;
    }
    // A server does not tell its log's limit.
    let limit = table.live().ok().and_then(|live| live.log().record_limit());
    limit.map_or(Ok(()), |limit| refuse_long_rows(records, checked, limit))
}

fn refuse_long_rows(records: Records<'_>, checked: &Checked, limit: usize) -> Result<()> {
    if checked.row_len_bound <= limit {
        return Ok(());
    }
    records.each(|record| {
        let len = record.key.len() + record.value.len();
        if len <= limit {
            return Ok(());
        }
        let message = format!(
            "{}, {}: the row has {len} bytes, and this table's limit is {limit}; shorten the row, or raise the \
             topic's max.message.bytes. No record was committed",
            records.file.name(),
            records.file.place(record.offset)
        );
        Err(Error::new(ErrorKind::Limit, message))
    })
}

#[test]
fn a_row_one_byte_past_the_limit_is_refused_by_its_line() {
    use keyfold_formats::{DataFile, Input, ReadOptions};

    let cases = [
        ("a.csv", format!("id,note\na,x\n{},{}\nc,y\n", "b%".repeat(40), "\x01".repeat(500))),
        ("b.csv", format!("id,{}\na,x\nb,xy\n", "n".repeat(500))),
        ("c.jsonl", format!("{{\"id\":1}}\n\n{{\"id\":2,\"note\":\"{}\"}}\n", "x".repeat(500))),
    ];
    for (name, text) in cases {
        let key = ["id".to_owned()];
        let input = Input::reader(name, std::io::Cursor::new(text));
        let mut file = DataFile::open(input, &ReadOptions::default(), &key).unwrap();
        let checked = file.check(&key, &|_| {}).unwrap();
        let mut longest = 0;
        file.each_record(&key, |record| {
            longest = longest.max(record.key.len() + record.value.len());
            Ok::<_, keyfold_formats::FileError>(())
        })
        .unwrap();
        let records = Records { file: &file, key: &key, maker: None };
        assert_eq!(refuse_long_rows(records, &checked, longest), Ok(()));
        let error = refuse_long_rows(records, &checked, longest - 1).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{name}, line 3: the row has {longest} bytes")), "{error}");
    }
}
