//! Any scan and any cursor, on a table with indexes and on one without.

use std::sync::LazyLock;

use keyfold::store::codec::{Encode, decode_all};
use keyfold::{Batch, Filter, Result, Scan, ScanCursor, Snapshot, Store, Table};

use super::{Target, bytes_of};

pub(super) const INDEXES: [&[&str]; 2] = [&["qty"], &["bin", "qty"]];

/// Rows whose fields are of every type, and one that is too long for a whole entry.
pub(super) fn fill(table: &Table) {
    let long = format!("{:?}", "x".repeat(1100));
    let values = ["1", "1.0", r#""1""#, "-2.5", "null", "true", r#""a""#, "[1]", &long];
    let mut batch = Batch::new();
    for (at, qty) in values.iter().chain(&values[..8]).enumerate() {
        batch.put(format!("k{at}"), format!(r#"{{"qty":{qty},"bin":{}}}"#, values[at % 4]));
    }
    table.write(batch.put("text", "not JSON")).unwrap();
}

static TABLES: LazyLock<[Snapshot; 2]> = LazyLock::new(|| {
    [&INDEXES[..], &[]].map(|indexes| {
        let table = Store::in_memory().table("t").unwrap();
        fill(&table);
        indexes.iter().for_each(|fields| table.create_index(fields[0], fields.iter().copied()).unwrap());
        table.snapshot().unwrap()
    })
});

pub(super) const SCAN: Target = Target {
    name: "scan",
    check: |input| {
        if let Some(cursor) = str::from_utf8(input).ok().and_then(|text| text.parse::<ScanCursor>().ok()) {
            assert_eq!(cursor.to_string().parse(), Ok(cursor));
        }
        let Ok(scan) = decode_all::<Scan>(input) else { return };
        assert_eq!(decode_all(&bytes_of(|out| scan.put(out))).as_ref(), Ok(&scan));
        let [indexed, plain] =
            TABLES.each_ref().map(|rows| (rows.scan(&scan).collect::<Result<Vec<_>>>(), rows.count(&scan)));
        assert_eq!(indexed, plain);
    },
    samples: || {
        // Its cursor has three values, and its order one field.
        let forged =
            b"\0\x01\x03\0\0\0\0\x04null\0\0\x02\x01.\x01\x03bin\x01\x01\xb2\xb9\x9f\x80\x04\x01\x03\0\0\0";
        let mut samples = vec![forged.to_vec()];
        for (test, order) in
            [("qty = 1", ""), ("qty > -3", "qty:desc"), ("bin = 1", "qty"), ("bin != null", "bin")]
        {
            let scan = Scan::from(test.parse::<Filter>().unwrap()).order_by(order).unwrap().at_most(9);
            let cursor = scan.cursor_at("k1", r#"{"qty":1,"bin":1}"#);
            samples.extend([cursor.to_string().into(), bytes_of(|out| scan.after(cursor).put(out))]);
        }
        samples
    },
};
