//! Each limit: what just meets it is taken, and what passes it is refused by name and changes nothing.

use std::fmt::Display;
use std::io::{self, Cursor, Read, Write};

use keyfold::formats::Input;
use keyfold::wire::IndexKey;
use keyfold::{Filter, ImportOptions, Scan, Store};

use crate::{Job, MIB, new_table};

const fn limit(name: &'static str, memory_mib: u64, run: fn(u64) -> String) -> Job {
    Job { name, size: 1, memory: memory_mib * MIB, cpu_seconds: 5, run }
}

pub(crate) const JOBS: &[Job] = &[
    limit("key", 256, |_| {
        let (_folder, table) = new_table();
        let refusal = boundary(65_535, |len| table.put(vec![b'k'; len], "v"));
        assert_eq!(table.count(Scan::all()), Ok(1));
        refusal
    }),
    limit("value", 768, |_| {
        let (_folder, table) = new_table();
        let refusal = boundary(64 << 20, |len| table.put("k", vec![b'v'; len]));
        assert_eq!(table.get("k").unwrap().unwrap().len(), 64 << 20);
        refusal
    }),
    limit("operand", 64, |_| boundary(65_535, |len| Filter::all().contains(&"x".repeat(len)))),
    limit("index key of text", 64, |_| boundary(500, |len| IndexKey::from_text(&"語".repeat(len)))),
    limit("index key of bytes", 64, |_| boundary(1500, |len| IndexKey::from_bytes(&vec![7; len]))),
    limit("table name", 64, |_| boundary(249, |len| Store::in_memory().open_or_create(&"t".repeat(len)))),
    limit("nesting", 256, |_| {
        let nested =
            |depth: usize| format!(r#"{{"k":1,"v":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        boundary(128, |depth| import("rows.jsonl", Cursor::new(nested(depth))))
    }),
    limit("endless nesting", 512, |_| endless("rows.json", "[{\"k\":", vec![b'['; 1 << 16])),
    limit("endless CSV line", 512, |_| endless("rows.csv", "k,v\na,", vec![b'x'; 1 << 16])),
    limit("endless JSON line", 512, |_| endless("rows.jsonl", "{\"k\":\"", vec![b'x'; 1 << 16])),
    limit("gzip bomb", 256, |_| {
        let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        member.write_all(&[&[b'k'; 1 << 20][..], b"\n"].concat()).unwrap();
        endless("rows.csv.gz", "", member.finish().unwrap())
    }),
];

fn boundary<T, E: Display>(limit: usize, attempt: impl Fn(usize) -> Result<T, E>) -> String {
    attempt(limit).unwrap_or_else(|error| panic!("{limit} is within the limit: {error}"));
    let refusal = attempt(limit + 1).err().expect("one more is refused").to_string();
    let names = [limit.to_string(), format!("{} MiB", limit >> 20)];
    assert!(names.iter().any(|name| refusal.replace(',', "").contains(name)), "{refusal}");
    refusal
}

fn import(name: &str, text: impl Read + Send + 'static) -> keyfold::Result<()> {
    let (_folder, table) = new_table();
    let outcome = table.import(Input::reader(name, text), &ImportOptions::keyed_by(["k"]));
    assert_eq!(table.count(Scan::all()), Ok(outcome.is_ok().into()));
    outcome.map(drop)
}

fn endless(name: &str, start: &'static str, repeated: Vec<u8>) -> String {
    struct Endless(Cursor<Vec<u8>>);
    impl Read for Endless {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.set_position(self.0.position() % self.0.get_ref().len() as u64);
            self.0.read(buffer)
        }
    }
    let refusal = import(name, start.as_bytes().chain(Endless(Cursor::new(repeated)))).unwrap_err();
    assert_eq!(refusal.kind(), keyfold::ErrorKind::Limit, "{refusal}");
    refusal.to_string()
}
