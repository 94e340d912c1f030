//! TPC-H's tables and queries, from `tpchgen`. The tests in xtask/checks use this file too.

use std::io::{self, Write};

use tpchgen::distribution::Distributions;
use tpchgen::text::TextPool;
use tpchgen::{csv, generators};

/// Each table's name, and what is between the brackets of its CREATE TABLE.
pub(crate) const TABLES: [(&str, &str); 8] = [
    ("region", "r_regionkey integer, r_name text, r_comment text, PRIMARY KEY (r_regionkey)"),
    (
        "nation",
        "n_nationkey integer, n_name text, n_regionkey integer, n_comment text, PRIMARY KEY (n_nationkey)",
    ),
    (
        "supplier",
        "s_suppkey integer, s_name text, s_address text, s_nationkey integer, s_phone text, \
         s_acctbal numeric(15,2), s_comment text, PRIMARY KEY (s_suppkey)",
    ),
    (
        "customer",
        "c_custkey integer, c_name text, c_address text, c_nationkey integer, c_phone text, \
         c_acctbal numeric(15,2), c_mktsegment text, c_comment text, PRIMARY KEY (c_custkey)",
    ),
    (
        "part",
        "p_partkey integer, p_name text, p_mfgr text, p_brand text, p_type text, p_size integer, \
         p_container text, p_retailprice numeric(15,2), p_comment text, PRIMARY KEY (p_partkey)",
    ),
    (
        "partsupp",
        "ps_partkey integer, ps_suppkey integer, ps_availqty integer, ps_supplycost numeric(15,2), \
         ps_comment text, PRIMARY KEY (ps_partkey, ps_suppkey)",
    ),
    (
        "orders",
        "o_orderkey integer, o_custkey integer, o_orderstatus text, o_totalprice numeric(15,2), \
         o_orderdate date, o_orderpriority text, o_clerk text, o_shippriority integer, o_comment text, \
         PRIMARY KEY (o_orderkey)",
    ),
    (
        "lineitem",
        "l_orderkey integer, l_partkey integer, l_suppkey integer, l_linenumber integer, \
         l_quantity numeric(15,2), l_extendedprice numeric(15,2), l_discount numeric(15,2), \
         l_tax numeric(15,2), l_returnflag text, l_linestatus text, l_shipdate date, l_commitdate date, \
         l_receiptdate date, l_shipinstruct text, l_shipmode text, l_comment text, \
         PRIMARY KEY (l_orderkey, l_linenumber)",
    ),
];

/// The values with which the standard validates each query. Query 11 has another, which depends on the scale.
const PARAMETERS: [&str; 22] = [
    "90",
    "15,BRASS,EUROPE",
    "BUILDING,1995-03-15",
    "1993-07-01",
    "ASIA,1994-01-01",
    "1994-01-01,0.06,24",
    "FRANCE,GERMANY",
    "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY",
    "MAIL,SHIP,1994-01-01",
    "special,requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    "Brand#23,MED BOX",
    "300",
    "Brand#12,Brand#23,Brand#34,1,10,20",
    "forest,1994-01-01,CANADA",
    "SAUDI ARABIA",
    "13,31,23,29,30,18,17",
];

/// Writes one of [`TABLES`] as CSV with a header. Its comments are pieces of `text`.
pub(crate) fn write_csv(table: &str, scale: f64, text: &TextPool, out: &mut impl Write) -> io::Result<()> {
    let words = Distributions::static_default();
    macro_rules! rows {
        ($generator:ident, $line:ident $(, $size:expr)*) => {{
            writeln!(out, "{}", csv::$line::header())?;
            let rows = generators::$generator::new_with_distributions_and_text_pool($($size,)* words, text);
            rows.iter().try_for_each(|row| writeln!(out, "{}", csv::$line::new(row)))
        }};
    }
    match table {
        "region" => rows!(RegionGenerator, RegionCsv),
        "nation" => rows!(NationGenerator, NationCsv),
        "supplier" => rows!(SupplierGenerator, SupplierCsv, scale, 1, 1),
        "customer" => rows!(CustomerGenerator, CustomerCsv, scale, 1, 1),
        "part" => rows!(PartGenerator, PartCsv, scale, 1, 1),
        "orders" => rows!(OrderGenerator, OrderCsv, scale, 1, 1),
        "lineitem" => rows!(LineItemGenerator, LineItemCsv, scale, 1, 1),
        _ => {
            writeln!(out, "{}", csv::PartSuppCsv::header())?;
            let rows = generators::PartSuppGenerator::new_with_text_pool(scale, 1, 1, text);
            rows.iter().try_for_each(|row| writeln!(out, "{}", csv::PartSuppCsv::new(row)))
        }
    }
}

/// One of the 22 queries. Only query 15 has other statements, which make and drop a view.
pub(crate) struct Script {
    pub(crate) before: Option<String>,
    pub(crate) select: String,
    pub(crate) after: Option<String>,
}

impl Script {
    /// Query `number` as `tpchgen` writes it, with its placeholders filled.
    pub(crate) fn new(number: usize, scale: f64) -> Self {
        let mut text = tpchgen::q_and_a::queries::query(number as i32).unwrap().replace(":s", "0");
        let fraction = format!("{:.10}", 0.0001 / scale);
        let values = Vec::from_iter(PARAMETERS[number - 1].split(',').chain([fraction.as_str()]));
        // From the last, so that `:1` does not match the start of `:10`.
        for (index, value) in values.iter().enumerate().rev() {
            text = text.replace(&format!(":{}", index + 1), value);
        }
        match Vec::from_iter(text.split_terminator(';').map(str::trim))[..] {
            [before, select, after] => {
                Self { before: Some(before.into()), select: select.into(), after: Some(after.into()) }
            }
            _ => Self { before: None, select: text.trim().into(), after: None },
        }
    }

    /// The SELECT for DuckDB and PostgreSQL, which lack the standard's precision of an interval.
    pub(crate) fn select_for_peer(&self) -> String {
        self.select.replace("day (3)", "day")
    }
}
