//! Input past a limit is refused by name, however much more of it there is.

use std::io::{self, Read, Write};

use super::*;
use crate::{InputReader, Problem};

/// Gives its bytes again and again.
struct Endless(Cursor<Vec<u8>>);

impl Read for Endless {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.set_position(self.0.position() % self.0.get_ref().len() as u64);
        self.0.read(buffer)
    }
}

fn refusal(start: &'static [u8], repeated: Vec<u8>) -> Box<Problem> {
    let input = Input::reader("f", start.chain(Endless(Cursor::new(repeated))));
    match InputReader::open(input, &ReadOptions::default(), &names("k")) {
        Ok(InputReader::File(_) | InputReader::Events(_)) => panic!("the input has no end, and no events"),
        Ok(InputReader::Stream(mut lines)) => {
            std::iter::repeat_with(|| lines.read(|_| {})).find_map(Result::err).unwrap().problem
        }
        Err(error) => error.problem,
    }
}

#[test]
fn a_line_with_no_end_is_refused() {
    for start in [&b"k,v\na,"[..], b"{\"k\":\""] {
        assert!(matches!(*refusal(start, vec![b'x'; 1 << 20]), Problem::RecordTooLong(_)));
    }
}

#[test]
fn a_gzip_bomb_is_refused() {
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    member.write_all(&[&[b'a'; 1 << 20][..], b"\n"].concat()).unwrap();
    assert!(matches!(*refusal(b"", member.finish().unwrap()), Problem::GzipBomb(_)));
}

#[test]
fn gzip_that_is_cut_short_is_refused() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(b"k\na\nb\n").unwrap();
    let gzip = gzip.finish().unwrap();
    assert_has(&read(&gzip[..gzip.len() - 4], "k"), &["cannot unpack it"]);
}

#[test]
fn long_keys_and_deep_json_are_refused() {
    assert!(read(format!("k\n{}\n", "a".repeat(65_535)), "k").starts_with("aaa"));
    assert_has(
        &read(format!("k\n{}\n", "a".repeat(65_536)), "k"),
        &["line 2", "65536 bytes; the limit is 65,535"],
    );
    assert_has(&read(format!("k,j\n{},x\n", "/".repeat(22_000)), "k,j"), &["line 2", "the limit is 65,535"]);
    for start in ["{\"k\":", "[{\"k\":"] {
        assert_has(&read(format!("{start}{}", "[".repeat(100_000)), "k"), &["line 1", "limit of 128"]);
    }
}
