//! `keyfold group`

use serde_json::json;

use crate::harness::{Cli, FLIGHTS};

fn table_of(cli: &Cli, rows: &[&str]) -> String {
    let table = cli.name("t");
    for (key, row) in ('a'..).zip(rows) {
        cli.ok(&["put", &table, &key.to_string(), row]);
    }
    table
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn a_file_and_its_table_give_the_same_groups_under_any_budget() {
    let cli = Cli::on_any_store();
    let table = cli.name("flights");
    cli.ok(&["import", &table, FLIGHTS, "--key", "time_hour,carrier,flight"]);
    let queries = [
        ("--by carrier --agg count,sum:distance", 14),
        ("--by time_hour,carrier,flight --agg avg:dep_delay,distinct:tailnum,min:dest", 1785),
        ("--by origin --by dest --agg max:arr_delay --agg count --order-by count:desc --limit 7", 7),
        ("--agg count:dep_time,avg:air_time --where origin=JFK --where dep_delay>60", 1),
    ];
    for (query, groups) in queries {
        let run = |source: &[&str]| cli.ok(&[&["group"], source, &words(query)].concat());
        let expected = run(&["--file", FLIGHTS]);
        assert_eq!(expected.lines().count(), groups, "{query}");
        assert_eq!(run(&[&table]), expected, "{query}");
        assert_eq!(run(&[&table, "--memory", "64KiB"]), expected, "{query}");
        assert_eq!(run(&["--file", FLIGHTS, "--memory", "64KiB"]), expected, "{query}");
    }
    let busiest =
        cli.ok(&["group", &table, "--by=carrier", "--agg=count,sum:distance", "--where=carrier=UA"]);
    assert_eq!(busiest, "{\"carrier\":\"UA\",\"count\":335,\"sum_distance\":502832}\n");
}

#[test]
fn empty_text_null_and_the_word_null_are_told_apart_and_missing_is_null() {
    let cli = Cli::on_any_store();
    let table = table_of(&cli, &[r#"{"tag":""}"#, r#"{"tag":null}"#, "{}", r#"{"tag":"null"}"#]);
    let expected =
        [json!({"tag":null,"count":2}), json!({"tag":"","count":1}), json!({"tag":"null","count":1})];
    assert_eq!(cli.json(&["group", &table, "--by", "tag"]), expected);
    let grid = cli.ok(&["group", &table, "--by", "tag", "--output", "table"]);
    let tags = Vec::from_iter(grid.lines().skip(1).filter_map(|line| line.split_whitespace().next()));
    assert_eq!(tags, ["null", r#""""#, r#""null""#]);
}

#[test]
fn a_sum_over_text_is_printed_as_an_error_and_its_row_is_named() {
    let cli = Cli::on_any_store();
    let table = table_of(&cli, &[r#"{"g":1,"n":2}"#, r#"{"g":2,"n":"TBC"}"#, r#"{"g":2,"n":true}"#]);
    let ran = cli.run(&["group", &table, "--by", "g", "--agg", "sum:n"]);
    assert_eq!(
        ran.stdout,
        "{\"g\":1,\"sum_n\":2}\n{\"g\":2,\"sum_n\":{\"error\":\"a value is not a number\"}}\n"
    );
    assert_eq!(ran.code, Some(2));
    assert!(ran.stderr.contains(r#"field "n""#) && ran.stderr.contains(r#"row "b" has "TBC""#), "{ran:?}");
}

#[test]
fn a_late_cell_that_makes_a_column_text_is_named_and_changes_its_groups() {
    let cli = Cli::on_directory();
    std::fs::write(cli.folder().join("a.csv"), format!("n\n{}TBC\n", "1\n1.0\n".repeat(200_000))).unwrap();
    let groups = cli.json(&words("group --file a.csv --by n"));
    assert_eq!(Vec::from_iter(groups.iter().map(|group| &group["n"])), ["1", "1.0", "TBC"]);
    assert_eq!(groups[0]["count"], 200_000);
    for query in ["group --file a.csv --agg sum:n", "group --file a.csv --where n>0"] {
        let message = cli.fails(2, &words(query));
        assert!(message.lines().last().unwrap().contains("line 400002"), "{message}");
    }
}

#[test]
fn the_count_of_a_star_is_the_count_of_rows() {
    let cli = Cli::on_any_store();
    let table = table_of(&cli, &[r#"{"a":1}"#, r#"{"b":1}"#]);
    assert_eq!(cli.json(&["group", &table, "--agg", "count:*"]), [json!({"count": 2})]);
}

#[test]
fn a_misspelt_field_is_refused_and_one_that_may_yet_be_written_is_null() {
    let cli = Cli::on_any_store();
    let table = table_of(&cli, &[r#"{"carrier":"UA"}"#]);
    for source in [&[&table[..]][..], &[&table, "--watch"], &["--file", FLIGHTS]] {
        for query in ["--by=carier", "--agg=distinct:carier"] {
            let message = cli.refuses(&[&["group", query], source].concat());
            assert!(message.contains(r#"the nearest is "carrier""#), "{source:?} {query}: {message}");
        }
    }
    let ran = cli.run(&["group", &table, "--agg", "count:error"]);
    assert_eq!((ran.code, &*ran.stdout), (Some(0), "{\"count_error\":0}\n"));
    assert!(ran.stderr.contains(r#"no row has a field "error""#), "{ran:?}");
    assert!(cli.fails(2, &["group", "--file", FLIGHTS, "--by", "error"]).contains("there is no column"));
}

#[test]
fn with_no_fields_there_is_one_group_even_of_no_rows() {
    let cli = Cli::on_any_store();
    let table = cli.name("empty");
    cli.ok(&["create", &table]);
    assert_eq!(cli.json(&["group", &table, "--agg", "count,sum:n"]), [json!({"count":0,"sum_n":null})]);
    assert_eq!(cli.ok(&["group", &table, "--by", "n"]), "");
}

#[test]
fn a_query_that_makes_no_sense_is_refused_with_the_way_out() {
    let cli = Cli::on_directory();
    let cases = [
        ("--agg median:distance", "distinct:F"),
        ("--agg sum", "sum:price"),
        ("--by carrier --order-by dest", "carrier, count"),
        ("--by count", "two columns"),
        ("--watch", "--file"),
        ("--prefix a", "--where"),
    ];
    for (query, hint) in cases {
        let message = cli.fails(2, &[&["group", "--file", FLIGHTS][..], &words(query)].concat());
        assert!(message.contains(hint), "{query}: {message}");
    }
    assert!(cli.fails(2, &words("group t --null NA")).contains("--null"));
}

#[test]
fn a_watched_group_changes_once_for_each_batch() {
    let cli = Cli::on_any_store();
    let table = table_of(&cli, &[r#"{"g":"x","n":10}"#, r#"{"g":"x","n":20}"#]);
    let watch = cli.start(&["group", &table, "--by", "g", "--agg", "sum:n", "--watch"]);
    let row = |sum: u8| json!({"g":"x","sum_n":sum});
    assert_eq!(watch.batch().0, [json!({"event":"insert","key":["x"],"value":row(30)})]);
    cli.ok(&["put", &table, "a", r#"{"g":"x","n":15}"#]);
    assert_eq!(watch.changes(), [json!({"event":"update","key":["x"],"old":row(30),"value":row(35)})]);
}
