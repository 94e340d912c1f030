//! The benchmark results in the manual: each suite's table, and a chart of the headlines.

use std::fmt::Write;

use anyhow::Context;
use xshell::Shell;

const PAGE: &str = "docs/benchmarks.md";
const CHART: &str = "docs/benchmarks.svg";

/// A bar's label, and the work of the row that it shows, which is the one with a target.
const HEADLINES: &[(&str, &str)] = &[
    ("Index put, a million paths: blart", "map put: paths, 1000000 keys"),
    ("Index get, a million paths: blart", "map get: paths, 1000000 keys"),
    ("Index put, a thousand paths: BTreeMap", "map put: paths, 1000 keys"),
    ("Durable put: fjall", "durable put, a sync every 1,000"),
    ("Warm get: redb", "warm get, from a snapshot"),
    ("Disk for a table, times smaller: SQLite", "lineitem: disk after `import`"),
    ("Import with a key: DuckDB", "lineitem: `import`"),
    ("Three rows by an index: SQLite", "lineitem: 3 rows by l_extendedprice"),
    ("GROUP BY on a stored table: DuckDB", "db-benchmark: GROUP BY, geometric mean"),
    ("TPC-H at scale 1: DuckDB", "TPC-H, geometric mean"),
    ("GROUP BY from CSV: DuckDB, Polars", "Geometric mean from CSV"),
    ("Live GROUP BY on JSON: differential-dataflow", "count,sum:cents in 100 groups, batches of 1000"),
    ("Live TPC-H 3, one order: differential-dataflow", "TPC-H 3 live, batches of 1"),
    ("The same, 1,000 at a time", "TPC-H 3 live, batches of 1000"),
    ("Live Nexmark q4: Flink SQL", "Nexmark q4, 500000 events"),
    ("A join of two topics: Kafka Streams", "Join 1000000 orders into a topic: from the start"),
    ("Served durable set: Redis", "Durable set, 256 in flight"),
    ("Served get: Redis", "Get, 256 in flight"),
    ("Durable deliveries to 100: Redis", "Durable deliveries to 100"),
];

/// Replaces what stands between the page's marks for `suite`.
pub(crate) fn record(shell: &Shell, suite: &str, table: &[String]) -> anyhow::Result<()> {
    let (page, start, end) = (shell.read_file(PAGE)?, format!("<!-- {suite} -->"), "<!-- end -->");
    let marked = page.split_once(&start).and_then(|(before, rest)| Some((before, rest.split_once(end)?.1)));
    let (before, after) = marked.with_context(|| format!("{PAGE} has no place for {suite}"))?;
    Ok(shell.write_file(PAGE, format!("{before}{start}\n{}\n{end}{after}", table.join("\n")))?)
}

pub(crate) fn draw_chart(shell: &Shell) -> anyhow::Result<()> {
    const LEFT: f64 = 330.0;
    const PIXELS_A_TIME: f64 = 70.0;
    const LONGEST: f64 = 5.0;
    let page = shell.read_file(PAGE)?;
    let bottom = 36 + 26 * HEADLINES.len();
    let mut svg = String::new();
    let height = bottom + 26;
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(svg, r##"<rect width="100%" height="100%" fill="#fff"/>"##)?;
    writeln!(
        svg,
        r#"<text x="12" y="20" font-weight="bold">Times as fast as the peer. Orange missed its target.</text>"#
    )?;
    for (times, label) in [(1.0, "level"), (2.0, "2×")] {
        let (x, y) = (LEFT + times * PIXELS_A_TIME, bottom + 16);
        writeln!(
            svg,
            r##"<path d="M{x} 30V{bottom}" stroke="#999"/><text x="{x}" y="{y}" text-anchor="middle">{label}</text>"##
        )?;
    }
    for (index, (label, work)) in HEADLINES.iter().enumerate() {
        let (ratio, is_met) =
            result_of(&page, work).with_context(|| format!("{PAGE} has no result for {work:?}"))?;
        let (top, width) = (36 + 26 * index, ratio.min(LONGEST) * PIXELS_A_TIME);
        let (baseline, colour) = (top + 14, if is_met { "#2b6cb0" } else { "#dd6b20" });
        writeln!(svg, r#"<text x="{}" y="{baseline}" text-anchor="end">{label}</text>"#, LEFT - 8.0)?;
        writeln!(svg, r#"<rect x="{LEFT}" y="{top}" width="{width:.0}" height="18" fill="{colour}"/>"#)?;
        writeln!(svg, r#"<text x="{:.0}" y="{baseline}">{ratio:.2}×</text>"#, LEFT + width + 6.0)?;
    }
    Ok(shell.write_file(CHART, svg + "</svg>\n")?)
}

/// The ratio, and whether it meets its target.
fn result_of(page: &str, work: &str) -> Option<(f64, bool)> {
    let mut results = page.lines().filter_map(Comparison::parse).filter(|result| result.work == work);
    results.find_map(|result| Some((result.ratio, result.is_met?)))
}

/// Lists the rows that miss a target, or have none and are behind, the widest gap first.
pub(crate) fn print_gaps(rows: &[String]) {
    let results = rows.iter().filter_map(|row| Comparison::parse(row));
    let mut gaps = Vec::from_iter(results.filter(|result| !result.is_met.unwrap_or(result.ratio >= 1.0)));
    gaps.sort_by(|left, right| left.ratio.total_cmp(&right.ratio));
    println!("\n## gaps\n");
    for Comparison { work, peer, ratio, is_met } in gaps {
        println!("{ratio:.2}× {work}; beside {peer}{}", if is_met.is_some() { "; missed" } else { "" });
    }
}

/// A row of a suite's table that has a ratio.
struct Comparison<'a> {
    work: &'a str,
    peer: &'a str,
    ratio: f64,
    /// `None` if it has no target.
    is_met: Option<bool>,
}

impl<'a> Comparison<'a> {
    fn parse(row: &'a str) -> Option<Self> {
        let [_, work, _, _, peer, _, ratio, target, _] = Vec::from_iter(row.split('|').map(str::trim))[..]
        else {
            return None;
        };
        let is_met = (!target.is_empty()).then(|| target.ends_with("met"));
        Some(Self { work, peer, ratio: ratio.strip_suffix('×')?.parse().ok()?, is_met })
    }
}
