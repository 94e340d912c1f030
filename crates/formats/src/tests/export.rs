//! CSV output, and the way back.

use super::*;
use crate::CsvExport;

fn export(rows: &[(impl AsRef<str>, impl AsRef<str>)]) -> String {
    let (mut export, mut text) = (CsvExport::new(true), String::new());
    for (key, value) in rows {
        export.push(key.as_ref().as_bytes(), value.as_ref().as_bytes()).unwrap();
    }
    let add = |line: &[u8]| {
        text.extend([str::from_utf8(line).unwrap(), "\n"]);
        Ok(())
    };
    export.finish(add).unwrap();
    text
}

#[test]
fn formulas_are_neutralised_and_numbers_are_left_alone() {
    let row = r#"{"=k":"a","b":"=1+1","c":"@x","d":" -x","e":"\tx","f":-5,"g":"'=1","h":"'tis"}"#;
    assert_eq!(export(&[("a", row)]), "'=k,b,c,d,e,f,g,h\na,'=1+1,'@x,\"' -x\",\"'\tx\",-5,''=1,'tis\n");
}

#[test]
fn a_name_that_starts_like_a_byte_order_mark_is_quoted() {
    assert_eq!(export(&[("a", r#"{"\ufeffk":"a"}"#)]), "\"\u{feff}k\"\na\n");
}

#[test]
fn keys_and_values_get_columns_of_their_own_where_the_fields_lack_them() {
    let rows = [("=a", r#"{"key":true}"#), ("b", r#"{"x":[1,2]}"#), ("c", "-5")];
    assert_eq!(export(&rows), "_key,key,x,value\n'=a,true,,\nb,,\"[1,2]\",\nc,,,-5\n");
    assert!(CsvExport::new(true).push(b"a", b"\xff").is_err());
}

#[test]
fn a_table_from_csv_imports_back_to_the_same_rows() {
    const CELLS: &str = r#"|""|NA|N/A|"NULL"|1|-2.50|007|x|=1+1|'=x|''5|'|"1,5"|"1,234"|"a""b"|" 7 "|a/b%|"l
m"|x;y|é"#;
    let (cells, mut random, mut tried): (Vec<_>, _, _) =
        (CELLS.split('|').collect(), fastrand::Rng::with_seed(1), 0);
    let import = |text: &str, keys: &[String], options: &ReadOptions| {
        records(&mut DataFile::open(input("f.csv", text), options, keys)?, keys)
    };
    for _ in 0..1500 {
        let keys = names(if random.bool() { "a" } else { "a,b" });
        let options =
            ReadOptions { text: names(if random.bool() { "c" } else { "" }), ..ReadOptions::default() };
        let choices: [_; 3] = std::array::from_fn(|_| random.choose_multiple(&cells, 2));
        let mut row = || choices.each_ref().map(|choices| **random.choice(choices).unwrap()).join(",");
        let text = format!("a,b,c\n{}\n{}\n{}\n", row(), row(), row());
        let Ok(rows) = import(&text, &keys, &options) else { continue };
        let exported = export(&rows);
        assert_eq!(import(&exported, &keys, &ReadOptions::default()).unwrap(), rows, "{text}\n{exported}");
        tried += 1;
    }
    assert!(tried > 1000);
}
