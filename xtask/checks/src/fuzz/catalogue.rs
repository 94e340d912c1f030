//! The catalogue's entries, and declared columns.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use keyfold::log::{CATALOGUE_LOG, LogStore, MemoryStore, Step};
use keyfold::store::LocalStore;
use keyfold::store::codec::{Encode, decode_all};
use keyfold::{Alteration, Batch, Column, ErrorKind, Schema, Settings, Store, Table, TableOptions};

use super::{Target, bytes_of, samples_of};

const COLUMNS: [&str; 4] = [
    "id integer",
    "\"a b\" numeric(5,2) not null default 1.5",
    "at timestamp default now()",
    "s varchar(3) default 'x'",
];

fn table(logs: &MemoryStore) -> Table {
    let options = TableOptions { follow: false, ..TableOptions::default() };
    Store::new(LocalStore::new(Arc::new(logs.clone()), options)).table("t").unwrap()
}

/// The input is a table's entry. It is obeyed or refused by name, and a change keeps the rest of it.
pub(super) const CATALOGUE: Target = Target {
    name: "catalogue",
    check: |input| {
        let logs = MemoryStore::new();
        let [log, catalogue] =
            ["t", CATALOGUE_LOG].map(|name| logs.create(name, &Settings::default()).unwrap());
        let key = format!("t/table/{:032x}/1/0", log.id().unwrap());
        catalogue.writer().unwrap().append(Batch::new().put(key, input)).unwrap();
        let before = table(&logs).info();
        let written = table(&logs).put("1", r#"{"id":1,"a b":2}"#).map(drop);
        let changed = table(&logs).alter(Alteration::Undeclare);
        if changed.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
            return assert_eq!(written, changed);
        }
        let (before, after) = (before.unwrap(), table(&logs).info().unwrap());
        let (new, old) = (after.definition.unwrap(), before.definition.unwrap());
        assert_eq!((after.settings, new.indexes), (before.settings, old.indexes));
        assert_eq!((changed, new.schema), (Ok(()), None));
    },
    samples: || {
        let logs = MemoryStore::new();
        let table = table(&logs);
        table.write(&Batch::new()).unwrap();
        table.create_index("by_time", ["at", "id"]).unwrap();
        table.alter(Alteration::Declare(Schema::parse(COLUMNS, ["id"]).unwrap())).unwrap();
        for ttl in [10, 5000] {
            table.alter(Alteration::Ttl(Some(Duration::from_millis(ttl)))).unwrap();
        }
        let (mut follower, mut entries) =
            (logs.open(CATALOGUE_LOG).unwrap().follow(None, None).unwrap(), Vec::new());
        while follower.poll(&mut |record| entries.extend(record.value.map(Vec::from))).unwrap()
            != Step::CaughtUp
        {}
        entries
    },
};

/// The input is a record, and then columns, each on a line. The first column is the key if it can be.
pub(super) const SCHEMA: Target = Target {
    name: "schema",
    check: |input| {
        let mut lines = input.split(|&byte| byte == b'\n');
        let record = lines.next().unwrap_or_default();
        let columns: Vec<Column> = lines.filter_map(|line| str::from_utf8(line).ok()?.parse().ok()).collect();
        columns.iter().for_each(|column| assert_eq!(column.to_string().parse().as_ref(), Ok(column)));
        let with_key =
            |count| Schema::new(columns.clone(), columns.iter().take(count).map(|column| &column.name));
        let Ok(schema) = with_key(1).or_else(|_| with_key(0)) else { return };
        assert_eq!(decode_all(&bytes_of(|out| schema.put(out))).as_ref(), Ok(&schema));
        if let Ok((key, row)) = schema.make_row(record, SystemTime::UNIX_EPOCH) {
            assert_eq!(schema.check(&key.unwrap_or_default(), &row), Ok(()));
        }
    },
    samples: || {
        let records =
            [r#"{"id":1}"#, r#"{"s":"é","id":-20,"a b":999.99,"at":"2024-02-29T01:02:03.5+01:00"}"#];
        samples_of(records.map(|record| format!("{record}\n{}", COLUMNS.join("\n"))))
    },
};
