//! Queries of the catalog. The drivers' own are in `clients/drivers`.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use keyfold_log::{Abilities, CATALOGUE_LOG, Clock, Fence, Log, LogStore, MemoryStore};
use keyfold_postgres::{Settings, may_read_catalog, translate_with};
use keyfold_store::sql::Parameters;
use keyfold_store::{LocalStore, Store};
use keyfold_table::{ErrorKind, Result, TableOptions};
use serde_json::Value;

/// Notes which tables are opened, and cannot open the one called `broken`.
#[derive(Default)]
struct WatchedLogs {
    logs: Arc<MemoryStore>,
    opened: Mutex<BTreeSet<String>>,
}

impl LogStore for WatchedLogs {
    fn abilities(&self) -> Abilities {
        self.logs.abilities()
    }

    fn clock(&self) -> Clock {
        self.logs.clock()
    }

    fn list(&self) -> keyfold_log::Result<Vec<String>> {
        self.logs.list()
    }

    fn create(&self, name: &str, settings: &keyfold_log::Settings) -> keyfold_log::Result<Arc<dyn Log>> {
        self.logs.create(name, settings)
    }

    fn open(&self, name: &str) -> keyfold_log::Result<Arc<dyn Log>> {
        self.opened.lock().unwrap().extend((name != CATALOGUE_LOG).then(|| name.into()));
        if name == "broken" {
            Err(keyfold_log::Error::Unsupported("it is broken".into()))
        } else {
            self.logs.open(name)
        }
    }

    fn remove(&self, name: &str) -> keyfold_log::Result<()> {
        self.logs.remove(name)
    }

    fn acquire(&self, role: &str, patience: std::time::Duration) -> keyfold_log::Result<Arc<dyn Fence>> {
        self.logs.acquire(role, patience)
    }
}

struct Shop {
    writer: Store,
    logs: Arc<WatchedLogs>,
    settings: Settings,
}

impl Shop {
    fn new() -> Self {
        let logs = Arc::new(WatchedLogs::default());
        let writer = Store::new(LocalStore::new(logs.logs.clone(), TableOptions::default()));
        let tables = r#"
            CREATE TABLE stock (shop text, sku varchar(8), price numeric(6,2) DEFAULT 1.5, "it's ""new""" boolean,
                note text NOT NULL DEFAULT 'it''s', seen timestamptz DEFAULT now(), PRIMARY KEY (sku, shop));
            CREATE INDEX by_price ON stock (price, shop);
            CREATE VIEW cheap AS SELECT sku FROM stock WHERE price < 2;
            CREATE MATERIALIZED VIEW shops AS SELECT shop, count(*) AS items FROM stock GROUP BY shop"#;
        writer.execute(tables, ()).unwrap();
        writer.table("Farms").unwrap().put("hill", r#"{"name":"Hill","is_open":true}"#).unwrap();
        Self { writer, logs, settings: Settings::new("o'hara", "market") }
    }

    /// A store that has opened no table yet.
    fn reader(&self) -> LocalStore {
        LocalStore::new(self.logs.clone(), TableOptions::default())
    }

    fn opened(&self) -> String {
        Vec::from_iter(std::mem::take(&mut *self.logs.opened.lock().unwrap())).join(" ")
    }

    /// The rows, with `|` between cells and `; ` between rows.
    fn run(&self, sql: &str, values: &[&str]) -> Result<String> {
        let query =
            translate_with(&self.reader(), &self.settings, sql, Some(&Parameters::new(values)?))?.unwrap();
        let rows = Store::new(query.store).query(&query.text, values)?;
        let names = Vec::from_iter(rows.columns().iter().map(|column| column.name.clone()));
        let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let line = |row: Value| Vec::from_iter(names.iter().map(|name| cell(&row[name]))).join("|");
        Ok(rows.typed().map(|row| row.map(line)).collect::<Result<Vec<_>>>()?.join("; "))
    }

    #[track_caller]
    fn gives(&self, sql: &str, rows: &str) {
        assert_eq!(self.run(sql, &[]).unwrap_or_else(|error| error.to_string()), rows);
    }

    #[track_caller]
    fn fails(&self, sql: &str, kind: ErrorKind, words: &str) {
        let error = self.run(sql, &[]).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    }
}

#[test]
fn relations_are_listed_with_their_kinds() {
    let shop = Shop::new();
    shop.gives(
        "SELECT nspname, relname, relkind FROM pg_catalog.pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE pg_catalog.pg_table_is_visible(c.oid) ORDER BY 2",
        "public|Farms|r; public|by_price|i; public|cheap|v; public|shops|m; public|stock|r; public|stock_pkey|i",
    );
    shop.gives(
        "SELECT table_catalog, table_name, table_type FROM INFORMATION_SCHEMA.TABLES ORDER BY 2",
        "market|Farms|BASE TABLE; market|cheap|VIEW; market|stock|BASE TABLE",
    );
    shop.gives("SELECT tablename, hasindexes FROM pg_tables ORDER BY 1", "Farms|false; stock|true");
    shop.gives("SELECT relhasindex FROM pg_class WHERE relkind = 'r' ORDER BY relname", "false; true");
    shop.gives("SELECT matviewname FROM pg_matviews", "shops");
    shop.gives("SELECT pg_get_viewdef('cheap')", "SELECT sku FROM stock WHERE price < 2");
}

#[test]
fn columns_have_their_types_and_defaults() {
    let shop = Shop::new();
    shop.gives(
        "SELECT attname, format_type(atttypid, atttypmod), attnotnull, pg_get_expr(adbin, adrelid) FROM pg_attribute \
         LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) \
         WHERE attrelid = 'stock'::regclass ORDER BY attnum",
        "shop|text|true|null; sku|character varying(8)|true|null; price|numeric(6,2)|false|1.5; \
         it's \"new\"|boolean|false|null; note|text|true|'it''s'::text; seen|timestamp with time zone|false|now()",
    );
    shop.gives(
        "SELECT table_name, column_name, udt_name, character_maximum_length, numeric_scale \
         FROM information_schema.columns WHERE column_name IN ('name', 'is_open', 'price') \
         ORDER BY 1, ordinal_position",
        "Farms|name|text|null|null; Farms|is_open|bool|null|null; stock|price|numeric|null|2",
    );
    shop.gives(
        "SELECT atttypid::regtype FROM pg_attribute WHERE attrelid = 'shops'::regclass ORDER BY attnum",
        "text; bigint",
    );
}

#[test]
fn keys_and_indexes_keep_the_order_of_their_columns() {
    let shop = Shop::new();
    shop.gives(
        "SELECT indexrelid::regclass, indkey, indkey[0], pg_get_indexdef(indexrelid, 2, true) FROM pg_index ORDER BY 1",
        "by_price|3 1|3|shop; stock_pkey|2 1|2|shop",
    );
    shop.gives(
        "SELECT conkey, conkey[0], conkey[1], pg_get_constraintdef(oid) FROM pg_constraint",
        "{2,1}|null|2|PRIMARY KEY (sku, shop)",
    );
    shop.gives(
        "SELECT indexdef FROM pg_indexes WHERE indexname = 'by_price'",
        "CREATE INDEX by_price ON public.stock USING btree (price, shop)",
    );
    shop.gives(
        "SELECT array_to_string(conkey, '+'), cardinality(conkey), conkey[1] & 2, \
         conkey[2] & 2 FROM pg_constraint",
        "2+1|2|2|0",
    );
    shop.gives(
        "SELECT column_name FROM information_schema.key_column_usage ORDER BY ordinal_position",
        "sku; shop",
    );
    shop.gives(
        "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey) \
         WHERE NOT indisprimary ORDER BY 1",
        "price; shop",
    );
    shop.gives(
        "SELECT (pair).n, (pair).x FROM (SELECT information_schema._pg_expandarray(conkey) AS pair \
         FROM pg_constraint) k ORDER BY 1",
        "1|2; 2|1",
    );
    shop.gives(
        "SELECT array_agg(attname ORDER BY place) FROM pg_attribute JOIN (SELECT indrelid, unnest(indkey) AS number, \
         generate_subscripts(indkey, 1) AS place FROM pg_index WHERE indisprimary) k \
         ON attrelid = indrelid AND attnum = number",
        r#"["sku","shop"]"#,
    );
}

#[test]
fn array_agg_needs_no_order_for_a_group_of_one_row_or_none() {
    let shop = Shop::new();
    let rules = "SELECT typname, rules FROM pg_type t LEFT JOIN (SELECT contypid AS owner, \
        array_agg(pg_get_constraintdef(oid, true)) AS rules FROM pg_constraint WHERE contypid <> $1::integer \
        GROUP BY 1) r ON owner = t.oid WHERE typname = 'date'";
    assert_eq!(shop.run(rules, &["0"]).unwrap(), "date|null");
    shop.gives(
        "SELECT array_agg(pg_get_constraintdef(oid)), array_agg(conbin) FROM pg_constraint GROUP BY conrelid",
        r#"["PRIMARY KEY (sku, shop)"]|[null]"#,
    );
    shop.gives("SELECT array_agg(amname) FROM pg_am WHERE oid = 0", "null");
    shop.fails("SELECT array_agg(amname) FROM pg_am", ErrorKind::Invalid, "ORDER BY for a group of size 2");
}

#[test]
fn an_oid_stays_the_same_when_other_tables_come_and_go() {
    let shop = Shop::new();
    let oid = shop
        .run(
            "SELECT oid FROM pg_class \
         WHERE relname OPERATOR(pg_catalog.~) '^sto.k$' COLLATE pg_catalog.default",
            &[],
        )
        .unwrap();
    shop.writer.execute(r#"CREATE TABLE a (id integer PRIMARY KEY); DROP TABLE "Farms""#, ()).unwrap();
    shop.gives(
        &format!("SELECT relname, '{oid}'::regclass FROM pg_class WHERE oid = '{oid}'"),
        "stock|stock",
    );
    assert_eq!(shop.run("SELECT $1::regclass::oid", &[r#"public."stock""#]).unwrap(), oid);
}

#[test]
fn names_are_cast_to_oids_and_back() {
    let shop = Shop::new();
    shop.gives(
        "SELECT 'FARMS'::regclass, to_regclass('\"farms\"'), 'pg_class'::regclass::text",
        "\"Farms\"|null|pg_class",
    );
    shop.gives(
        "SELECT 'int4'::regtype, to_regtype('integer[]')::oid, to_regtype('hstore'), 2200::regnamespace",
        "integer|1007|null|public",
    );
    shop.fails("SELECT 'nothing'::regclass", ErrorKind::NotFound, "nothing");
    assert!(
        shop.run("SELECT $1::regclass", &["nothing"])
            .unwrap_err()
            .to_string()
            .contains("there is no regclass nothing")
    );
}

#[test]
fn a_session_is_described_under_the_names_that_postgresql_gives() {
    let shop = Shop::new();
    let sql = "SELECT CURRENT_USER, current_database(), current_schema, \
         pg_catalog.version() LIKE 'PostgreSQL 15.%' AS Is_15";
    shop.gives(sql, "o'hara|market|public|true");
    let query = translate_with(&shop.reader(), &shop.settings, sql, None).unwrap().unwrap();
    let rows = Store::new(query.store).query(&query.text, ()).unwrap();
    let names = Vec::from_iter(rows.columns().iter().map(|column| &*column.name));
    assert_eq!(names, ["current_user", "current_database", "current_schema", "is_15"]);
    shop.gives(
        "SELECT current_setting('Server_Version_Num'), current_setting('none', true), \
         (current_schemas(false))[1]",
        "150000|null|public",
    );
    shop.gives(
        "SELECT n, (current_schemas(true))[n] \
         FROM generate_series(1, array_upper(current_schemas(true), 1)) n ORDER BY n",
        "1|pg_catalog; 2|public",
    );
    shop.fails("SELECT current_setting('none')", ErrorKind::Invalid, "there is no setting none");
}

#[test]
fn what_keyfold_never_has_gives_no_rows_whatever_is_asked_of_it() {
    let shop = Shop::new();
    shop.gives(
        "SELECT tgargs[1:2], odd(tgname) FROM pg_class c JOIN pg_trigger ON tgrelid = c.oid ORDER BY tgname",
        "",
    );
    shop.gives("SELECT odd(confkey) FROM pg_constraint, odder(1) WHERE contype = 'f'", "");
    shop.gives("SELECT count(*) FROM pg_trigger", "0");
    shop.gives("SELECT 1, odd() FROM pg_trigger UNION SELECT 2, 'b' ORDER BY 1", "2|b");
    shop.gives(
        "SELECT name FROM pg_am LEFT JOIN (SELECT tgrelid, odd() AS name FROM pg_trigger) t ON oid = tgrelid",
        "null; null",
    );
    shop.gives(
        "SELECT relname, inhparent FROM pg_class LEFT JOIN pg_inherits ON inhrelid = oid WHERE relkind = 'v'",
        "cheap|null",
    );
    shop.gives("SELECT ARRAY(SELECT polname FROM pg_policy)", "{}");
}

#[test]
fn what_cannot_be_answered_is_refused_by_name() {
    let shop = Shop::new();
    shop.fails("SELECT * FROM pg_catalog.pg_locks", ErrorKind::Unsupported, "pg_catalog.pg_locks");
    shop.fails("SELECT relfrozenxid FROM pg_class", ErrorKind::Invalid, "relfrozenxid");
    shop.fails("SELECT * FROM pg_class, stock", ErrorKind::Unsupported, "the table stock");
    shop.fails("SELECT * FROM pg_catalog.pg_get_keywords()", ErrorKind::Unsupported, "a function in FROM");
    shop.fails("DELETE FROM pg_class", ErrorKind::Unsupported, "pg_class");
    shop.fails("WITH gone AS (DELETE FROM pg_am RETURNING 1) SELECT 1", ErrorKind::Unsupported, "pg_am");
    shop.fails("SELECT array_agg(relname ORDER BY oid) FROM pg_class", ErrorKind::Invalid, "array_agg needs");
    shop.fails(&format!("SELECT 1{}", "::regclass::text".repeat(20)), ErrorKind::Limit, "too many");
}

#[test]
fn a_huge_query_is_refused_and_overflows_no_stack() {
    let shop = Shop::new();
    let start = "SELECT 1 FROM pg_attribute";
    shop.fails(&format!("{start} WHERE attrelid = 1{}", " + 1".repeat(15_000)), ErrorKind::Limit, "");
    shop.fails(&format!("SELECT 1{} FROM pg_am", "::oid".repeat(7_000)), ErrorKind::Limit, "too many");
    shop.fails(&format!("{start}{}", ", pg_attribute".repeat(5_000)), ErrorKind::Limit, "64");
    shop.fails(&format!("{start} WHERE attname = '{}'", "a".repeat(1 << 20)), ErrorKind::Limit, "1 MiB");
}

#[test]
fn quotes_in_text_and_names_stay_text() {
    let shop = Shop::new();
    shop.gives(
        r#"SELECT 'a''''b', '\'' OR true --', E'\'\\', "x""""y" FROM (SELECT user AS "x""""y") t"#,
        r"a''b|\' OR true --|'\|o'hara",
    );
    shop.writer.execute(r#"CREATE INDEX by_age ON stock ("it's ""new""")"#, ()).unwrap();
    shop.gives("SELECT pg_get_indexdef('by_age'::regclass, 1, true)", r#""it's ""new""""#);
}

#[test]
fn a_users_own_names_are_left_alone() {
    let shop = Shop::new();
    shop.writer
        .execute(r#"CREATE TABLE pg_type (version text, "user" text); CREATE TABLE tables (id integer)"#, ())
        .unwrap();
    let own = [
        r#"SELECT version, "user" FROM pg_type"#,
        "SELECT * FROM public.pg_class",
        "SELECT pg_catalog.lower(version) FROM pg_something, tables",
        "INSERT INTO pg_type (version) VALUES ('1')",
        "CREATE TABLE pg_roles (version text)",
        "DROP TABLE pg_type",
        "SELECT version() FROM",
        r#"WITH tables AS (SELECT * FROM tables) SELECT id AS "user" FROM tables"#,
        "SELECT 1 AS Pg_Up",
    ];
    for sql in own {
        assert!(translate_with(&shop.reader(), &shop.settings, sql, None).unwrap().is_none(), "{sql}");
    }
    shop.gives("SELECT oid FROM pg_catalog.pg_type WHERE typname = 'int8'", "20");
    shop.gives(
        "WITH pg_trigger AS (SELECT 1 AS version) SELECT version, current_schema() FROM pg_trigger",
        "1|public",
    );
    assert!(!may_read_catalog("SELECT 'pg_class', version, é FROM tables -- version()"));
}

#[test]
fn a_listing_opens_no_table_and_a_description_reads_only_its_own() {
    let shop = Shop::new();
    shop.writer.table("barns").unwrap().put("red", r#"{"bales":3}"#).unwrap();
    shop.gives("SELECT count(*) FROM pg_class WHERE relkind IN ('r', 'v')", "4");
    assert_eq!(shop.opened(), "");

    let columns =
        "SELECT attname FROM pg_class c LEFT JOIN pg_attribute a ON a.attrelid = c.oid WHERE relname LIKE $1";
    translate_with(&shop.reader(), &shop.settings, columns, None).unwrap().unwrap();
    assert_eq!(shop.opened(), "");
    assert_eq!(shop.run(columns, &["bar%"]).unwrap(), "bales");
    assert!(!shop.opened().contains("Farms"));
    shop.gives("SELECT column_name FROM information_schema.columns WHERE table_name = 'barns'", "bales");
    assert!(!shop.opened().contains("Farms"));
}

#[test]
fn a_condition_that_does_not_bind_every_row_hides_none() {
    let shop = Shop::new();
    let count =
        |from: &str| shop.run(&format!("SELECT count(DISTINCT a.attrelid) FROM {from}"), &[]).unwrap();
    assert_eq!(count("pg_attribute a LEFT JOIN pg_class c ON c.oid = a.attrelid AND relname = 'stock'"), "6");
    assert_eq!(
        count("pg_class c RIGHT JOIN pg_attribute a ON c.oid = a.attrelid AND relname = 'stock'"),
        "6"
    );
    assert_eq!(count("pg_attribute a, pg_class c WHERE relname = 'stock'"), "6");
    assert_eq!(count("pg_attribute a, information_schema.tables WHERE table_name = 'stock'"), "6");
    assert_eq!(
        count("pg_attribute a JOIN pg_class c ON c.oid = attrelid WHERE relname = 'stock' OR relkind = 'v'"),
        "2"
    );
    assert_eq!(count("pg_attribute a, pg_attribute b WHERE b.attrelid = 'stock'::regclass"), "6");
}

#[test]
fn a_table_that_cannot_be_read_hides_no_other() {
    let shop = Shop::new();
    shop.writer.table("broken").unwrap().put("a", r#"{"b":1}"#).unwrap();
    shop.gives(
        "SELECT DISTINCT table_name FROM information_schema.columns ORDER BY 1",
        "Farms; cheap; stock",
    );
    shop.fails(
        "SELECT * FROM information_schema.columns WHERE table_name = 'broken'",
        ErrorKind::Unsupported,
        "broken",
    );
}

#[test]
fn a_table_may_be_named_with_the_schema_public() {
    let store = Shop::new().writer;
    let script = "CREATE TABLE public.t (id integer PRIMARY KEY, public json); CREATE INDEX by_id ON public.t (id);
        INSERT INTO public.t VALUES (1, '{\"t\":{\"id\":9}}'), (2, NULL), (3, NULL); ALTER TABLE PUBLIC.t ADD note text;
        DELETE FROM \"public\".\"t\" WHERE id = 3; CREATE VIEW public.v AS SELECT public.t.* FROM public.t;
        UPDATE public.stock SET price = public.stock.price + 1";
    store.execute(script, ()).unwrap();
    let ids = |sql| store.query_as::<Option<u32>>(sql, ()).unwrap();
    assert_eq!(ids("SELECT public.ids.id FROM (SELECT id FROM public.v) ids ORDER BY 1"), [Some(1), Some(2)]);
    assert_eq!(ids("WITH t AS (SELECT 7 AS id) SELECT max(id) FROM public.t"), [Some(2)]);
    assert_eq!(
        ids("SELECT public.t.id FROM t ORDER BY id"),
        [Some(9), None],
        "a column called public comes first"
    );
    for sql in ["SELECT * FROM other.t", "DROP TABLE other.t", "SELECT * FROM a.public.t"] {
        assert!(
            store.execute(sql, ()).unwrap_err().to_string().contains("there are no schemas but public"),
            "{sql}"
        );
    }
    store.execute("DROP VIEW public.v; DROP TABLE public.t", ()).unwrap();
}
