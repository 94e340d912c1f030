//! Filters in SQL mean the same to every request, in a store and through its server.

use keyfold_log::Batch;
use keyfold_rows::Filter;
use keyfold_store::{Alteration, Schema, Store, Table};
use keyfold_table::{Error, ErrorKind, Event, Result, Scan, Subscription};
use keyfold_view::Query;

use crate::harness::{Scene, connect};

fn on_both(test: fn(&Store, Table)) {
    let scene = Scene::new();
    for store in [Store::in_memory(), connect(&scene.server.url()).store()] {
        test(&store, store.table("orders").unwrap());
    }
}

fn sql(condition: &str) -> Filter {
    Filter::sql(condition).unwrap()
}

fn count_query(filter: &Filter) -> Query {
    Query::new("", "count").unwrap().filter(filter.clone())
}

/// The keys that are inserted up to the next `Ready` or `Commit` that follows any.
fn inserted(events: &mut Subscription) -> Vec<String> {
    let mut keys = Vec::new();
    loop {
        match events.recv().unwrap() {
            Event::Insert { key, .. } => keys.push(String::from_utf8(key.into()).unwrap()),
            Event::Commit(_) if keys.is_empty() => {}
            Event::Ready(_) | Event::Commit(_) => return keys,
            other => panic!("{other:?} is no insert"),
        }
    }
}

/// How many rows a scan, a count, a group and a transaction's scan find.
fn counts(store: &Store, table: &Table, filter: &Filter) -> [Result<u64>; 4] {
    let group = |groups: keyfold_view::Groups| {
        let (_, row) = groups.rows.last().unwrap()?;
        Ok(keyfold_rows::field(&row, "count").to_string().parse().unwrap())
    };
    [
        table.scan(filter.clone()).and_then(|mut rows| rows.try_fold(0, |count, row| row.map(|_| count + 1))),
        table.count(filter.clone()),
        table.group(&count_query(filter)).and_then(group),
        store.transaction(|tx| {
            tx.scan("orders", filter.clone())?.try_fold(0, |count, row| row.map(|_| count + 1))
        }),
    ]
}

#[test]
fn every_request_agrees_whether_rows_are_whole_in_columns_or_indexed() {
    on_both(|store, table| {
        let (mut batch, padding) = (Batch::new(), "-".repeat(100));
        for n in 0..3000 {
            batch.put(format!("{n:04}"), format!(r#"{{"n":{n},"Rest":{},"note":"{padding}{n}"}}"#, n % 1000));
        }
        table.write(&batch).unwrap();
        for stage in 0..3 {
            match stage {
                1 => table.compact().map(drop).unwrap(),
                2 => table.create_index("by_n", ["n"]).map(drop).unwrap(),
                _ => {}
            }
            let cases = [
                ("N IN (7, 2007, 9999) OR n BETWEEN 10 AND 12", 5),
                ("rest = '5' OR _key LIKE '299_'", 13),
                ("n IN (999, 1000, 1001) AND n / rest > 0 AND rest <> 0", 2),
            ];
            for (condition, expected) in cases {
                assert_eq!(
                    counts(store, &table, &sql(condition)),
                    [(); 4].map(|()| Ok(expected)),
                    "{condition}"
                );
                assert_eq!(inserted(&mut table.watch(sql(condition)).unwrap()).len() as u64, expected);
            }
            let failing = sql("n IN (999, 1000, 1001) AND n / rest > 0");
            for outcome in counts(store, &table, &failing) {
                assert!(outcome.unwrap_err().to_string().contains(r#"the key "1000": division by zero"#));
            }
            assert_eq!(inserted(&mut table.watch(failing).unwrap()), ["0999", "1001"]);
        }
        let plan = table.explain(sql("N IN (7, 9) OR n > 2998")).unwrap().concat();
        assert!(plan.contains("Index by_n (n) where (n > 2998) or (n in (7, 9))"), "{plan}");
        for outcome in counts(store, &table, &sql("nite = 'x'")) {
            assert!(outcome.unwrap_err().to_string().contains(r#"did you mean "note"?"#));
        }
    });
}

#[test]
fn a_subscription_leaves_out_the_rows_that_fail_and_refuses_the_clock() {
    on_both(|_, table| {
        table.put("a", r#"{"qty":2,"at":"2024-01-01"}"#).unwrap();
        let filter = sql("10 / QTY > 1");
        let (mut rows, mut groups) =
            (table.watch(filter.clone()).unwrap(), table.watch_groups(&count_query(&filter)).unwrap());
        assert_eq!((inserted(&mut rows), inserted(&mut groups).len()), (vec!["a".into()], 1));
        table.write(Batch::new().put("b", r#"{"qty":0}"#).put("c", r#"{"qty":1}"#)).unwrap();
        assert_eq!(inserted(&mut rows), ["c"]);
        let updated = groups.find_map(|event| {
            if let Event::Update { value, .. } = event.unwrap() { Some(value) } else { None }
        });
        assert_eq!(updated.unwrap(), r#"{"count":2}"#);

        let past = sql("at < now()");
        assert_eq!(table.count(past.clone()), Ok(1));
        for refusal in
            [table.watch(past.clone()).unwrap_err(), table.watch_groups(&count_query(&past)).unwrap_err()]
        {
            assert!(
                refusal.kind() == ErrorKind::Unsupported
                    && refusal.to_string().contains("now() in a subscription")
            );
        }
    });
}

#[test]
fn a_transaction_gives_its_own_rows_the_declared_types() {
    on_both(|store, table| {
        table.put("a", r#"{"at":"2024-03-01T10:00+02","qty":1}"#).unwrap();
        let mut watch = table.watch(sql("AT IS NOT NULL")).unwrap();
        let schema = Schema::parse(["at timestamptz", "qty integer"], [""; 0]).unwrap();
        table.alter(Alteration::Declare(schema)).unwrap();
        assert!(watch.find_map(Result::err).unwrap().to_string().contains("watch again"));

        let early = Filter::sql_with("AT < $1 AND 1 / qty > 0", &["2024-03-01T08:30Z".into()]).unwrap();
        let found = |own: &'static str| {
            store.transaction(|tx| {
                tx.put("orders", "b", own)?;
                Ok::<_, Error>(tx.scan("orders", Scan::from(early.clone()))?.count())
            })
        };
        assert_eq!(found(r#"{"at":"2024-03-01T09:00+01","qty":1}"#), Ok(2));
        assert_eq!(found(r#"{"at":"2024-03-01T08:00-01","qty":1}"#), Ok(1));
        assert!(found(r#"{"at":"2024-01-01","qty":0}"#).unwrap_err().to_string().contains(r#"the key "b""#));
    });
}
