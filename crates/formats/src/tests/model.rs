//! The tuned paths against plain ones.

use keyfold_rows::parse::Cpu;
use keyfold_rows::{Filter, Value, field};
use quickcheck::{Gen, QuickCheck};

use super::*;
use crate::{Batch, Format, Pass};

const COLUMNS: [&str; 4] = ["k", "a", "b", "c"];

fn for_seeds(tests: u64, property: fn(u64)) {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(tests).quickcheck(property);
}

/// A file whose cells are each drawn from one of `kinds`, by column, and now and then from any.
fn random_csv(random: &mut fastrand::Rng, delimiter: &str, kinds: &[&[&str]]) -> String {
    let ending = random.choice(["\n", "\n", "\r\n", "\r"]).unwrap();
    let columns: [_; 3] = std::array::from_fn(|_| *random.choice(kinds).unwrap());
    let mut text = COLUMNS.join(delimiter);
    for row in 0..random.usize(..120) {
        text += if random.u8(..100) == 0 { "\n\r\n" } else { ending };
        text += &format!("r{row}");
        for mut cells in columns {
            if random.u8(..150) == 0 {
                cells = random.choice(kinds).unwrap();
            }
            text.extend([delimiter, random.choice(cells).unwrap()]);
        }
    }
    text + if random.bool() { ending } else { "" }
}

fn open(text: &str, options: &ReadOptions, span_len: usize, cpu: Cpu) -> DataFile {
    let mut file = DataFile::open(input("f", text), options, &names("k")).unwrap();
    (file.source.span_len, file.source.cpu) = (span_len, cpu);
    file
}

/// The rows that a scan on three threads gives, sorted, and how many passes it took.
fn scan(file: &mut DataFile, filter: &Filter) -> Result<(Vec<Vec<Value<'static>>>, usize), FileError> {
    let gather = |rows: &mut Vec<_>, batch: &Batch<'_>| {
        let row = |row| {
            (0..COLUMNS.len()).map(|column| batch.column(column).value(row).into_owned()).collect::<Vec<_>>()
        };
        rows.extend((0..batch.len()).map(row));
        Ok::<_, FileError>(())
    };
    for passes in 1..=3 {
        let mut workers = vec![Vec::new(); 3];
        if file.scan(&COLUMNS, filter, &mut workers, gather)? == Pass::Done {
            let mut rows = workers.concat();
            rows.sort();
            return Ok((rows, passes));
        }
    }
    panic!("a scan starts again at most twice");
}

#[test]
fn every_splitter_finds_the_cells_that_the_csv_crate_does() {
    for_seeds(150, |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let plain = ["x", "", "é", "a longer cell of plain text"];
        let quoted = ["\"\"", "\"a,b\"", "\"\"\"\"", "\"l\nm\r\n\"", "\",\"\",\"", "y"];
        let rows_inside = ["\"\nr,1,2,3\nr,1,2,3\nr,1,2,3\nr,1,2,3\nr,1,2,3\n\"", "x"];
        let text = random_csv(&mut random, ",", &[&plain, &plain, &quoted, &rows_inside, &["5\" disk", "x"]]);
        let model = ::csv::Reader::from_reader(text.as_bytes()).into_records();
        let mut model: Vec<Vec<String>> =
            model.map(|row| row.unwrap().iter().map(String::from).collect()).collect();
        model.sort();
        let options = ReadOptions { text: names("a,b,c"), ..ReadOptions::default() };
        for cpu in Cpu::all() {
            let (rows, _) =
                scan(&mut open(&text, &options, random.usize(50..2000), cpu), &Filter::all()).unwrap();
            let cells =
                |row: &Vec<Value<'_>>| row.iter().map(|cell| cell.as_str().unwrap_or("").into()).collect();
            assert_eq!(rows.iter().map(cells).collect::<Vec<Vec<String>>>(), model, "{cpu:?} {text:?}");
        }
    });
}

#[test]
fn a_scan_gives_the_values_and_errors_of_an_import() {
    for_seeds(400, |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let kinds: [&[&str]; 9] = [
            &["1", "-20", "300", "", "\"4\""],
            &["1.5", "-0.25", "7", "NA", " 8 ", "-999"],
            &["12345678901234567.5", "0.000000001", "1e30", "99999999999999999999"],
            &["", "NA", "\"\""],
            &["x", "'=y", "\"q\"\"\"", "", "007", "NA"],
            &["\"1,5\"", "2", "\"1,234\""],
            &["1.234", "5"],
            &["3"],
            &["3", "4", "5", "6", "7", "8", "9", "1", "2", "\"open", "1,;2"],
        ];
        let delimiter = random.choice([",", ";"]).unwrap();
        let (nulls, skip_bad_rows) = (names(random.choice(["", "NA", "-999"]).unwrap()), random.bool());
        let options = ReadOptions {
            nulls,
            skip_bad_rows,
            delimiter: delimiter.bytes().next(),
            ..ReadOptions::default()
        };
        let text = random_csv(&mut random, delimiter, &kinds);
        let filter = match random.u8(..5) {
            0 => Filter::all().field("a > 2").unwrap(),
            1 => Filter::all().contains("\"b\":3").unwrap().field("c != null").unwrap(),
            2 => Filter::all()
                .field("a > 2")
                .and_then(|few| few.not()?.or(Filter::all().contains("\"b\":3")?))
                .unwrap(),
            _ => Filter::all(),
        };
        let imported = records(&mut open(&text, &options, 1 << 20, Cpu::best()), &names("k"));
        let span_len = random.usize(50..600);
        let scanned = scan(&mut open(&text, &options, span_len, Cpu::best()), &filter).map(|(rows, _)| rows);
        let expected = imported.as_ref().map_err(ToString::to_string).map(|rows| {
            let matching = rows.iter().map(|(_, row)| row.as_bytes()).filter(|row| filter.matches(b"", row));
            let mut rows: Vec<_> =
                matching.map(|row| COLUMNS.map(|name| field(row, name).into_owned()).to_vec()).collect();
            rows.sort();
            rows
        });
        assert_eq!(scanned.map_err(|error| error.to_string()), expected, "{options:?} {text:?}");

        if let (Ok(rows), Ok(expected)) = (imported, expected) {
            let lines: String = rows.iter().map(|(_, row)| format!("{row}\n")).collect();
            let options = ReadOptions { format: Some(Format::JsonLines), ..ReadOptions::default() };
            assert_eq!(
                scan(&mut open(&lines, &options, span_len, Cpu::best()), &filter).unwrap(),
                (expected, 1)
            );
        }
    });
}

#[test]
fn one_pass_is_enough_unless_a_late_cell_changes_a_type() {
    let text = format!("k,a,b\n{}", "r,1,\"x\"\n".repeat(500));
    let mut file = open(&text, &ReadOptions::default(), 100, Cpu::best());
    assert_eq!(scan(&mut file, &Filter::all()).unwrap().1, 1);
    assert_eq!(file.notes(), [r#"no row has a field "c", so it counts as null; the fields are: k, a, b"#]);

    let mut file = open(&format!("{text}r,TBC,x\n"), &ReadOptions::default(), 100, Cpu::best());
    let (rows, passes) = scan(&mut file, &Filter::all()).unwrap();
    assert_eq!((&rows[0][1], passes), (&Value::from("1"), 2));
    assert_eq!(file.why_text("a").unwrap(), r#"column "a" is text because line 502 has "TBC""#);
}
