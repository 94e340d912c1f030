//! SQL on files as people save them.

use std::fs;

use crate::harness::Cli;

fn with_files(files: &[(&str, &str)]) -> Cli {
    let cli = Cli::on_directory();
    files.iter().for_each(|(name, text)| fs::write(cli.folder().join(name), text).unwrap());
    cli
}

/// The lines of the result as CSV, without the header.
fn lines(cli: &Cli, query: &str) -> Vec<String> {
    cli.ok(&["sql", query, "-o", "csv"]).lines().skip(1).map(String::from).collect()
}

#[test]
fn a_limit_gives_the_first_records() {
    // Each is long enough to be read by several threads.
    let (rows, pad) = (0..6000, "-".repeat(150));
    let csv = String::from_iter(rows.clone().map(|n| format!("{n},{},{pad}\n", n % 2)));
    let json =
        String::from_iter(rows.map(|n| format!("{{\"n\":{n},\"odd\":{},\"pad\":\"{pad}\"}}\n", n % 2)));
    let cli = with_files(&[("a.csv", &format!("n,odd,pad\n{csv}")), ("a.jsonl", &json)]);
    let cases = [
        ("LIMIT 3", ["0", "1", "2"]),
        ("WHERE n * 2 % 4000 = 2 LIMIT 3", ["1", "2001", "4001"]),
        ("OFFSET 5997", ["5997", "5998", "5999"]),
        ("ORDER BY odd LIMIT 3", ["0", "2", "4"]),
        ("ORDER BY _key DESC LIMIT 3", ["5999", "5998", "5997"]),
        ("WHERE odd IN (SELECT 1) LIMIT 3", ["1", "3", "5"]),
    ];
    for file in ["a.csv", "a.jsonl"] {
        for (clauses, expected) in cases {
            assert_eq!(
                lines(&cli, &format!("SELECT n FROM '{file}' {clauses}")),
                expected,
                "{file} {clauses}"
            );
        }
        let all = lines(&cli, &format!("SELECT n FROM '{file}' ORDER BY _key"));
        assert!(all.into_iter().eq((0..6000).map(|n| n.to_string())));
    }
}

#[test]
fn a_limit_leaves_the_rest_of_a_file_unread() {
    let cli = with_files(&[("a.jsonl", &format!("{}not JSON", "{\"n\":1}\n".repeat(1_000_000)))]);
    assert_eq!(lines(&cli, "SELECT n, _key FROM 'a.jsonl' LIMIT 2"), ["1,line 1", "1,line 2"]);
}

#[test]
fn the_cell_that_made_a_column_text_is_named() {
    let cli = with_files(&[("a.csv", "id,qty\n1,5\n2,7\n3,TBC\n")]);
    for query in ["sum(qty) FROM 'a.csv'", "qty * 2 FROM 'a.csv'", "id FROM 'a.csv' WHERE qty > 6"] {
        let error = cli.fails(2, &["sql", &format!("SELECT {query}")]);
        assert!(error.contains(r#""qty" is text because line 4 has "TBC""#), "{error}");
        assert!(error.contains("--null"), "{error}");
    }
    assert_eq!(lines(&cli, "SELECT sum(TRY_CAST(qty AS numeric)) FROM 'a.csv' WHERE qty <> '5'"), ["7"]);
}

#[test]
fn dates_that_would_be_compared_as_text_are_refused() {
    let cli = with_files(&[
        (
            "a.csv",
            "id,day,iso,ymd\n1,,,\n2,28/11/2023,2023-11-28,2023/11/28\n3,03/02/2024,2024-02-03,2024/02/03\n",
        ),
        ("a.jsonl", "{\"id\":2,\"day\":\"28/11/2023\"}\n{\"id\":3,\"day\":\"03/02/2024\"}\n"),
    ]);
    let refused = [
        "SELECT id FROM FILE WHERE day > '2024-01-01'",
        "SELECT id FROM FILE WHERE day > '01/01/2024'",
        "SELECT id FROM FILE WHERE day IN ('2024-02-03', '2024-02-04')",
        "SELECT day = '2024-02-03' FROM FILE",
        "SELECT max(day) FROM FILE",
        "SELECT id FROM FILE ORDER BY day LIMIT 1",
        "SELECT day, count(*) FROM FILE GROUP BY day ORDER BY day",
        "SELECT rank() OVER (ORDER BY day) FROM FILE",
        "SELECT a.id FROM FILE a JOIN FILE b ON a.day < b.day",
        "SELECT day FROM FILE GROUP BY day ORDER BY day LIMIT 1",
        "SELECT id, day FROM FILE ORDER BY id, day",
        "SELECT day FROM FILE UNION SELECT day FROM FILE ORDER BY 1 OFFSET 1",
        "SELECT coalesce(a.day, b.day) FROM FILE a JOIN FILE b USING (id) ORDER BY 1 LIMIT 1",
        "SELECT max(day) FROM (SELECT day FROM FILE UNION ALL SELECT day FROM FILE) u",
        "SELECT a.id FROM FILE a JOIN 'a.csv' b ON a.day = b.iso",
        "SELECT a.id FROM FILE a JOIN 'a.csv' b ON a.day = b.ymd",
        "SELECT id FROM FILE LEFT JOIN days USING (day)",
        "SELECT id FROM FILE WHERE day IN (SELECT _key FROM days)",
        "SELECT id FROM FILE WHERE day NOT IN (VALUES ('2024-02-03'), ('2024-02-04'))",
        "SELECT id FROM FILE WHERE day = (SELECT max(day) FROM days)",
        "SELECT day FROM FILE EXCEPT SELECT day FROM days",
    ];
    cli.ok(&["put", "days", "2024-02-03", r#"{"day":"2024-02-03"}"#]);
    for file in ["'a.csv'", "'a.jsonl'"] {
        for query in refused.map(|query| query.replace("FILE", file)) {
            let error = cli.refuses(&["sql", &query]);
            assert!(error.contains(r#""day" has dates such as "28/11/2023""#), "{query}: {error}");
        }
    }
    assert!(cli.refuses(&["sql", "SELECT id FROM 'a.csv' WHERE ymd > '2023-12-01'"]).contains("to_date"));
    let group = |condition| ["group", "--file", "a.csv", "--where", condition];
    assert!(cli.refuses(&group("day > '2024-01-01'")).contains("to_date"));
    for condition in ["to_date(day, 'DD/MM/YYYY') > '2024-01-01'", r#"day > "1""#] {
        assert_eq!(cli.ok(&group(condition)), "{\"count\":1}\n", "{condition}");
    }
    let answered = [
        (
            "SELECT max(to_date(day, 'DD/MM/YYYY')), max(iso), max(ymd) FROM 'a.csv'",
            "2024-02-03,2024-02-03,2024/02/03",
        ),
        ("SELECT count(*) FROM 'a.csv' a JOIN 'a.jsonl' b USING (day)", "2"),
        ("SELECT id FROM 'a.csv' a JOIN days ON to_date(a.day, 'DD/MM/YYYY') = days.day", "3"),
        ("SELECT day FROM 'a.csv' GROUP BY day ORDER BY day::text LIMIT 1", "03/02/2024"),
        ("SELECT day FROM 'a.csv' GROUP BY day, id ORDER BY id DESC LIMIT 1", "03/02/2024"),
        ("SELECT max(day::text) FROM 'a.csv'", "28/11/2023"),
        ("SELECT id FROM 'a.csv' WHERE day = '03/02/2024' AND iso > DATE '2024-01-01'", "3"),
        ("SELECT DISTINCT day FROM 'a.csv' LIMIT 1", "03/02/2024"),
    ];
    answered.into_iter().for_each(|(query, expected)| assert_eq!(lines(&cli, query), [expected]));
}

#[test]
fn the_notes_on_a_file_are_those_of_a_group() {
    let cli = with_files(&[
        ("bad.csv", "id,qty\n1,5\n2\n3,7\n"),
        ("bad.jsonl", "{\"qty\":5}\nnot JSON\n{\"qty\":7}\n{\n"),
        ("title.csv", "Report,,\nid,qty,n\n1,5,1\n2,7,1\n"),
        ("total.csv", "qty,n\n1,4\n2,6\nTotal,10\n"),
    ]);
    cli.ok(&["sql", "CREATE TABLE t (qty text)"]);
    for file in ["bad.csv", "bad.jsonl", "title.csv", "total.csv"] {
        let group = cli.run(&["group", "--file", file, "--by", "qty", "--skip-bad-rows"]);
        assert!(group.stderr.starts_with("note: "), "{group:?}");
        let notes = group.stderr.replace("note: ", &format!("note: {file}: "));
        let select = format!("SELECT qty, count(*) FROM '{file}' GROUP BY 1 ORDER BY 1");
        let query = cli.run(&["sql", &format!("{select}; SELECT 1 WHERE false"), "--skip-bad-rows"]);
        assert_eq!((&query.stdout, &query.stderr), (&group.stdout, &notes));
        let insert = format!("INSERT INTO t SELECT qty FROM '{file}'");
        assert_eq!(cli.run(&["sql", &insert, "--skip-bad-rows"]).stderr, notes);
    }
    let count = cli.run(&["sql", "SELECT count(*) FROM 'bad.csv'", "--skip-bad-rows"]);
    assert!(count.stderr.contains("skipped 1 bad row, at line 3"), "{count:?}");
}

#[test]
fn rows_skipped_before_a_limit_are_noted() {
    let cli =
        with_files(&[("a.jsonl", &format!("{{\"n\":1}}\nnot JSON\n{}", "{\"n\":1}\n".repeat(1_000_000)))]);
    let ran = cli.run(&["sql", "SELECT n FROM 'a.jsonl' LIMIT 2", "--skip-bad-rows"]);
    assert!(ran.stderr.contains("a.jsonl: skipped 1 bad row, at line 2"), "{ran:?}");
}

#[test]
fn a_text_column_need_be_in_only_one_file() {
    let cli = with_files(&[("a.csv", "id\n1\n"), ("b.csv", "id,Zip\n1,1234\n")]);
    let script = "SELECT * FROM 'a.csv' a JOIN 'b.csv' b USING (id); SELECT * FROM 'a.csv'";
    assert_eq!(cli.ok(&["sql", script, "--text", "zip"]), "{\"id\":1,\"Zip\":\"1234\"}\n{\"id\":1}\n");
    assert!(cli.refuses(&["sql", script, "--text", "zap"]).contains(r#"no column "zap""#));
}

#[test]
fn an_ambiguous_column_fails_only_a_condition_that_reads_it() {
    let cli = with_files(&[("a.csv", "a,b,c\n1,\"1,234\",5\n2,7,NA\n")]);
    let group = |condition| ["group", "--file", "a.csv", "--agg", "sum:c", "--where", condition];
    for condition in ["a IN (1)", "A * 2 = 2", "a < c", "c IS NOT NULL", "a = '1'"] {
        assert_eq!(cli.ok(&group(condition)), "{\"sum_c\":5}\n", "{condition}");
    }
    for condition in ["b IN (7)", "a < b", "_value->>'b' = '7'"] {
        assert!(cli.refuses(&group(condition)).contains("is ambiguous"), "{condition}");
    }
}
