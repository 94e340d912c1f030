//! Tables with declared columns.

use std::time::{Duration, SystemTime};

use keyfold_formats::{Decimal, Format, Input};
use keyfold_log::{Batch, Settings};
use keyfold_store::{Alteration, Column, ImportOptions, ImportSummary, Schema, Store, Table};
use keyfold_table::{Condition, ErrorKind, ReplaceOptions, Result, Rows, Scan};

const NO_KEY: [&str; 0] = [];

fn declared(columns: &[&str], key: &[&str]) -> Table {
    let schema = Schema::parse(columns, key).unwrap();
    Store::in_memory().create_declared("t", &Settings::default(), &schema).unwrap()
}

fn rows(table: &Table) -> Vec<String> {
    let rows = table.scan(Scan::all()).unwrap().map(Result::unwrap);
    rows.map(|(key, value)| format!("{} {}", str::from_utf8(&key).unwrap(), str::from_utf8(&value).unwrap()))
        .collect()
}

fn import(table: &Table, name: &str, text: &'static str, options: &ImportOptions) -> Result<ImportSummary> {
    table.import(Input::reader(name, text.as_bytes()), options)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

#[test]
fn each_type_takes_its_values_and_no_others() {
    let cases = [
        ("boolean", "true|false|null", r#"1|"true""#),
        ("smallint", "32767|-32768|2.0|1e3|0.0|-0", r#"32768|-32769|1.5|"1"|true|1e999999"#),
        ("integer", "2147483647|-2147483648", "2147483648|1e-1"),
        ("bigint", "9223372036854775807|-9223372036854775808", "9223372036854775808|[1]"),
        ("numeric", "1e400|0.000000000000000000000000000001", r#""1"|{}"#),
        ("numeric(5,2)", "999.99|-0.01|1.500|0|0.000|1e2", "1000|0.001|1e3"),
        ("numeric(2,2)", "0|0.99", "1"),
        ("real", "3e38|0.1", "4e38"),
        ("double precision", "1e308", "1e309"),
        ("text", r#"""|"\u00e9""#, r#"1|"\ud800"|{}"#),
        ("varchar(2)", r#""éé"|"\n\n""#, r#""abc""#),
        (
            "date",
            r#""2024-02-29"|"2000-02-29""#,
            r#""2023-02-29"|"1900-02-29"|"2024-2-9"|"2024-13-01"|20240229"#,
        ),
        (
            "timestamp",
            r#""2024-02-29"|"2024-02-29 23:59"|"2024-02-29T00:00:59.123456789Z"|"2024-02-29T01:02:03-05:30""#,
            r#""2024-02-29T24:00"|"2024-02-29T1:00"|"2024-02-29T01:00:00."|"2024-02-29T01:00+5"|1700000000"#,
        ),
        ("json", r#"1|"a"|[{"b":null}]"#, ""),
    ];
    for (kind, good, bad) in cases {
        let schema = Schema::parse([format!("c {kind}")], NO_KEY).unwrap();
        assert_eq!(schema.columns()[0].kind.to_string(), kind);
        let check = |value| schema.check(b"k", format!(r#"{{"c":{value}}}"#).as_bytes());
        good.split('|').for_each(|value| assert_eq!(check(value), Ok(()), "{kind}"));
        bad.split_terminator('|').for_each(|value| assert_refused(check(value), &[r#""k""#, r#""c""#, kind]));
    }
}

#[test]
fn a_wrong_declaration_is_refused() {
    let cases: [(&[&str], &[&str], &str); 11] = [
        (&[], &[], "1 to 1600"),
        (&["a"], &[], "NAME TYPE"),
        (&["a uuid"], &[], "uuid"),
        (&["a numeric(2,3)"], &[], "precision"),
        (&["a int", "a text"], &[], "twice"),
        (&["_key text"], &[], "_key"),
        (&["a int default 'x'"], &[], "default"),
        (&["a text default now()"], &[], "now()"),
        (&["a int"], &["b"], "the columns are"),
        (&["a double"], &["a"], "double"),
        (&["a int default null"], &["a"], "null"),
    ];
    cases.into_iter().for_each(|(columns, key, word)| assert_refused(Schema::parse(columns, key), &[word]));
    let column: Column = r#""unit ""price""" TEXT DEFAULT 'it''s not null' NOT NULL"#.parse().unwrap();
    assert_eq!(column.to_string(), r#""unit ""price""" text not null default "it's not null""#);
}

#[test]
fn every_way_to_write_is_checked_and_writes_nothing_of_a_bad_batch() {
    let table = declared(&["id integer", "qty integer not null default 0", "note text default 'x'"], &["id"]);
    let (good, bad) = (r#" {"qty": 1.0, "id":1}"#, r#"{"id":2,"qty":"two"}"#);
    let mut batch = Batch::new();
    batch.put("1", good).put("2", bad);
    let replace = |dry_run| {
        let options = ReplaceOptions { dry_run, ..ReplaceOptions::default() };
        table.replace(Rows::from_pairs([("1", good), ("2", bad)]), options).map(drop)
    };
    let (live, lines) = (table.live().unwrap(), "{\"id\":2,\"qty\":\"two\"}\n");
    let outcomes = [
        table.write(&batch).map(drop),
        table.write_if(&batch, &[Condition::absent("1")]).map(drop),
        table.update("2", |_| Some(bad)).map(drop),
        replace(false),
        replace(true),
        live.write_each(&[&batch]).map(drop),
        live.write_unread(&batch).map(drop),
        import(&table, "a.csv", "id,qty\n1,1\n2,two\n", &ImportOptions::default()).map(drop),
        import(&table, "a.jsonl", lines, &ImportOptions::default()).map(drop),
    ];
    outcomes
        .into_iter()
        .for_each(|outcome| assert_refused(outcome, &[r#"row "2""#, r#""qty""#, "not a number"]));
    assert_eq!(rows(&table), [""; 0]);

    for (key, value, cause) in [
        ("1", "[]", "not a JSON object"),
        ("1", r#"{"id":1}"#, "default"),
        ("1", r#"{"id":1,"qty":null}"#, "not null"),
        ("1", r#"{"id":1,"qty":1,"Qty":1}"#, r#"no column "Qty""#),
        ("1", r#"{"id":1,"qty":1,"q\u0074y":"x"}"#, "twice"),
        ("01", r#"{"id":1,"qty":1}"#, r#"must be "1""#),
        ("1.0", r#"{"id":1.0,"qty":1}"#, "plain digits"),
    ] {
        assert_refused(table.put(key, value), &[cause]);
    }
    table.put("1", good).unwrap();
    assert_eq!(table.get("1").unwrap().unwrap(), good);
    table.delete("anything").unwrap();
}

#[test]
fn a_bad_write_fails_none_that_shares_its_commit() {
    let table = &declared(&["n integer"], &[]);
    std::thread::scope(|scope| {
        for writer in 0..4 {
            scope.spawn(move || {
                for number in 0..200 {
                    let value = if number % 4 == writer { "bad" } else { r#"{"n":1}"# };
                    assert_eq!(table.put(format!("{writer}/{number}"), value).is_ok(), value != "bad");
                }
            });
        }
    });
    assert_eq!(table.count(Scan::all()), Ok(600));
}

#[test]
fn a_declaration_changes_only_if_the_rows_fit() {
    let table = Store::in_memory().table("t").unwrap();
    table.put("a", r#"{"n":1.5}"#).unwrap();
    let declare = |column| table.alter(Alteration::Declare(Schema::parse([column], NO_KEY)?));
    let add = |column: &str| table.alter(Alteration::AddColumn(column.parse()?));
    assert_refused(add("m text"), &["no declared columns"]);
    assert_refused(declare("n integer"), &[r#"row "a""#, r#""n""#, "whole"]);
    declare("n numeric not null").unwrap();
    assert_refused(table.put("b", r#"{"n":1,"m":"x"}"#), &[r#""m""#]);
    ["m text not null", "m text default 'x'"]
        .into_iter()
        .for_each(|column| assert_refused(add(column), &["lack"]));
    assert_refused(add("n text"), &["twice"]);
    add("m text").unwrap();
    table.put("b", r#"{"n":1,"m":"x"}"#).unwrap();
    table.alter(Alteration::Undeclare).unwrap();
    table.put("c", "anything").unwrap();
}

#[test]
fn an_import_takes_its_types_defaults_and_key_from_the_declaration() {
    let columns =
        ["zip text", "n integer", "ok boolean", "tags json", "day date", "qty integer not null default 7"];
    let table = declared(&columns, &["zip", "n"]);
    let csv = "ZIP,n,ok,tags,day\n10001,007,Yes,\"[1, 2]\",2024-02-29\n1/2,+8,0,,NA\n";
    assert_eq!(import(&table, "a.csv", csv, &ImportOptions::default()).unwrap().records, 2);
    import(&table, "a.jsonl", "{\"n\":1,\"zip\":\"x\"}\n", &ImportOptions::keyed_by(["zip", "N"])).unwrap();
    let expected = [
        r#"1%2F2/8 {"zip":"1/2","n":8,"ok":false,"tags":null,"day":null,"qty":7}"#,
        r#"10001/7 {"zip":"10001","n":7,"ok":true,"tags":[1,2],"day":"2024-02-29","qty":7}"#,
        r#"x/1 {"zip":"x","n":1,"qty":7}"#,
    ];
    assert_eq!(rows(&table), expected);
    assert_refused(import(&table, "a.csv", csv, &ImportOptions::keyed_by(["zip"])), &["primary key"]);
    assert_refused(
        import(&table, "a.csv", "zip,n,x\na,1,1\n", &ImportOptions::default()),
        &["line 2", r#""x""#],
    );

    let replace = ImportOptions { replace: true, ..ImportOptions::default() };
    let difference = import(&table, "a.csv", csv, &replace).unwrap().difference.unwrap();
    assert_eq!((difference.unchanged, difference.removed), (2, 1));
}

#[test]
fn a_declared_key_is_the_one_that_an_import_makes() {
    let (text, key) = ("{\"a\":\"%/\\u00e9 \",\"b\":-1.5,\"c\":true}\n", ["a", "b", "c"]);
    for key in [&key[..], &key[..1]] {
        let (plain, table) =
            (Store::in_memory().table("t").unwrap(), declared(&["a text", "b numeric", "c bool"], key));
        import(&plain, "a.jsonl", text, &ImportOptions::keyed_by(key.iter().copied())).unwrap();
        import(&table, "a.jsonl", text, &ImportOptions::default()).unwrap();
        assert_eq!(rows(&plain), rows(&table));
    }
}

#[test]
fn an_import_skips_misfits_only_if_asked_and_generates_keys_without_a_primary_key() {
    for (name, text) in [("a.csv", "n\n1\nx\n1\n"), ("a.jsonl", "{\"n\":1}\n{\"n\":\"x\"}\n{\"n\":1}\n")] {
        let (table, mut options) = (declared(&["n integer"], &[]), ImportOptions::default());
        assert_refused(import(&table, name, text, &options), &["not a number"]);
        // A pipe of JSON Lines is committed as it comes.
        let committed = u64::from(name == "a.jsonl");
        assert_eq!(table.count(Scan::all()), Ok(committed));
        options.read.skip_bad_rows = true;
        let summary = import(&table, name, text, &options).unwrap();
        assert_eq!((summary.records, summary.skipped.unwrap().count), (2, 1));
        assert_eq!(table.count(Scan::all()), Ok(committed + 2));
        assert_refused(
            import(&table, name, text, &ImportOptions { replace: true, ..options }),
            &["primary key"],
        );
    }
}

#[test]
fn scanned_rows_are_imported_as_they_are() {
    let (table, mut options) =
        (declared(&["n integer", "m integer default 1"], &["n"]), ImportOptions::default());
    options.read.format = Some(Format::Rows);
    import(&table, "a", "{\"key\":\"1\",\"value\":{\"n\":1}}\n", &options).unwrap();
    assert_refused(import(&table, "a", "{\"key\":\"2\",\"value\":{\"n\":1}}\n", &options), &["must be"]);
    assert_eq!(rows(&table), [r#"1 {"n":1}"#]);
}

#[test]
fn the_default_now_is_of_its_columns_type() {
    let columns = ["d date default now()", "t timestamp default now()", "z timestamptz default now()"];
    let now = SystemTime::UNIX_EPOCH + Duration::from_millis(86_401_500);
    let row = r#"{"d":"1970-01-02","t":"1970-01-02T00:00:01.500","z":"1970-01-02T00:00:01.500Z"}"#;
    assert_eq!(
        Schema::parse(columns, ["d"]).unwrap().make_row(b"{}", now),
        Ok((Some("1970-01-02".into()), row.into()))
    );
}

#[test]
fn a_replacement_keeps_the_times_of_the_rows_that_are_there() {
    let table = declared(&["id text", "n integer default 7", "added timestamptz default now()"], &["id"]);
    for id in ["a", "b", "c", "d"] {
        table.put(id, format!(r#"{{"id":"{id}","n":7,"added":"2020-01-01"}}"#)).unwrap();
    }
    table.put("e", r#"{"id":"e","n":7}"#).unwrap();
    let options = ImportOptions { replace: true, ..ImportOptions::default() };
    let replace = |name, text| {
        let difference = import(&table, name, text, &options).unwrap().difference.unwrap();
        [difference.added, difference.changed, difference.removed, difference.unchanged]
    };
    let file = "id,n\nf,7\ne,7\nd,8\nb,7\nc,7\n";
    assert_eq!(replace("t.csv", file), [1, 1, 1, 3]);
    let first = rows(&table);
    assert_eq!(first[2..4], [r#"d {"id":"d","n":8,"added":"2020-01-01"}"#, r#"e {"id":"e","n":7}"#]);
    assert!(first[4].starts_with(r#"f {"id":"f","n":7,"added":"2"#), "{first:?}");
    assert_eq!((replace("t.csv", file), rows(&table)), ([0, 0, 0, 5], first));

    // A constant default is not kept, and a record's own time wins.
    let file = r#"[{"id":"b","added":"2021-01-01"},{"id":"c"},{"id":"d"}]"#;
    assert_eq!(replace("t.json", file), [0, 2, 2, 1]);
    assert_eq!(rows(&table)[0], r#"b {"id":"b","n":7,"added":"2021-01-01"}"#);
    assert_eq!(rows(&table)[2], r#"d {"id":"d","n":7,"added":"2020-01-01"}"#);
}

#[test]
fn names_that_differ_only_in_case_are_refused() {
    assert_refused(Schema::parse(["Note text", "note text"], NO_KEY), &[r#""Note" and "note""#, "case"]);
    assert_refused(Schema::parse(["_KEY text"], NO_KEY), &["cannot name a column"]);
    assert_refused(Schema::parse(["\"at\u{fdd0}timestamp\" text"], NO_KEY), &["cannot name a column"]);
    let added = Alteration::AddColumn("ÉTÉ text".parse().unwrap());
    assert_refused(declared(&["été text"], &[]).alter(added), &["case"]);
}

#[test]
fn a_column_is_dropped_once_no_row_has_it() {
    let table = declared(&["id text", "note text"], &["id"]);
    let drop = |name: &str| table.alter(Alteration::DropColumn(name.into()));
    table.put("a", r#"{"id":"a","note":null}"#).unwrap();
    assert_refused(drop("note"), &[r#"the row "a" has it"#, r#"SET "note" = DEFAULT"#]);
    assert_refused(drop("id"), &["primary key"]);
    assert_refused(drop("nite"), &["the columns are"]);
    table.put("a", r#"{"id":"a"}"#).unwrap();
    table.create_index("by_note", ["note"]).unwrap();
    assert_refused(drop("note"), &[r#"drop the index "by_note""#]);
    table.drop_index("by_note").unwrap();
    drop("note").unwrap();
    assert_eq!(table.definition().unwrap().schema, Schema::parse(["id text"], ["id"]).ok());
    assert_refused(table.put("a", r#"{"id":"a","note":null}"#), &[r#"no column "note""#]);
}

#[test]
fn a_new_declaration_keeps_the_columns_that_indexes_use() {
    let table = declared(&["id text", "note text", "place json", "spare text"], &["id"]);
    let declare =
        |columns: &[&str]| table.alter(Alteration::Declare(Schema::parse(columns, ["id"]).unwrap()));
    table.create_index("by_note", ["note"]).unwrap();
    table.create_index("by_city", ["place.city"]).unwrap();
    let before = table.definition().unwrap();
    assert_refused(declare(&["id text", "place json"]), &[r#"column "note""#, r#"drop the index "by_note""#]);
    assert_refused(declare(&["id text", "note text"]), &[r#"column "place""#, r#"drop the index "by_city""#]);
    assert_eq!(table.definition().unwrap(), before);
    declare(&["id text", "place json", "note integer"]).unwrap();
    table.drop_index("by_note").unwrap();
    declare(&["id text", "place json"]).unwrap();
    // With no declaration a row may have any field, so the index is still of use.
    table.alter(Alteration::Undeclare).unwrap();
}

#[test]
fn a_header_is_found_by_the_declared_names() {
    let table = declared(&["id text", "n integer", "note text"], &["id"]);
    import(&table, "t.csv", "Report,,\n,,\nid,n,note\na,1,x\nb,2,y\n", &ImportOptions::default()).unwrap();
    assert_eq!(rows(&table), [r#"a {"id":"a","n":1,"note":"x"}"#, r#"b {"id":"b","n":2,"note":"y"}"#]);
}

#[test]
fn an_odd_cell_does_not_change_how_the_other_numbers_of_its_column_are_read() {
    let numbers = |text, decimal| {
        let (table, mut options) =
            (declared(&["id text", "n numeric", "m numeric"], &["id"]), ImportOptions::default());
        (options.read.decimal, options.read.skip_bad_rows) = (decimal, true);
        import(&table, "t.csv", text, &options)?;
        let number = |row: &String| format!("{}={}", &row[..1], row.split([':', ',', '}']).nth(3).unwrap());
        Ok(Vec::from_iter(rows(&table).iter().map(number)).join(" "))
    };
    let odd = "id;n\na;1.200\nb;+5\nc;007,5\nd;TBC\ne;+1.300\nf;NA\ng;-01\nh;+-1\n";
    for decimal in [None, Some(Decimal::Comma)] {
        assert_eq!(numbers(odd, decimal).unwrap(), "a=1200 b=5 c=7.5 e=1300 f=null g=-1");
    }
    assert_eq!(numbers("id;n\na;1.200\nb;1.5\n", Some(Decimal::Comma)).unwrap(), "a=1200");
    assert_eq!(numbers("id,n\na,1.200\nb,+.5\nc,TBC\n", None).unwrap(), "a=1.200 b=0.5");
    assert_refused(numbers("id;n;m\na;1.200;1,50\nb;+5;2,25\n", None), &["ambiguous"]);
}

#[test]
fn a_primary_key_is_unique_by_value_however_a_row_was_written() {
    let cases = [
        ("timestamptz", r#""2024-01-01T10:00:00Z""#, "'2024-01-01 12:00+02'", "2024-01-01T10:00:00+00:00"),
        ("timestamp", r#""2024-01-01 10:00:00.50+05""#, "'2024-01-01T10:00:00.5'", "2024-01-01T10:00:00.5"),
        ("timestamp", r#""2024-01-01""#, "'2024-01-01 00:00'", "2024-01-01T00:00:00"),
        ("numeric", "1.0", "1", "1"),
        ("numeric", "-0.0", "0", "0"),
        ("numeric", "1000000000000000000000000000000.0", "1e30", "1e30"),
        ("numeric(5,2)", "15E-1", "1.50", "1.5"),
        ("date", r#""2024\u002d01-01""#, "'2024-01-01 10:00'", "2024-01-01"),
        ("boolean", "true", "'yes'", "true"),
    ];
    for (kind, cell, literal, key) in cases {
        let (store, row) = (Store::in_memory(), format!(r#"{{"k":{cell}}}"#));
        store.execute(&format!("CREATE TABLE t (k {kind} PRIMARY KEY)"), ()).unwrap();
        let table = store.table("t").unwrap();
        table
            .import(Input::reader("a.jsonl", std::io::Cursor::new(row.clone())), &Default::default())
            .unwrap();
        assert_eq!(
            store.execute(&format!("INSERT INTO t VALUES ({literal}) ON CONFLICT DO NOTHING"), ()),
            Ok(0)
        );
        if cell.trim_matches('"') != key {
            assert_refused(table.put(cell.trim_matches('"'), &row), &[&format!("must be {key:?}")]);
        }
        table.put(key, &row).unwrap();
        assert_eq!(rows(&table), [format!("{key} {row}")]);
        assert_eq!(store.query_as(&format!("SELECT count(*) FROM t WHERE k = {literal}"), ()), Ok(vec![1]));
    }
}
