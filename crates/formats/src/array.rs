//! Turns a JSON array, or objects that span lines, into one record a line.

use keyfold_rows::parse::{Fault, Scanner};

use super::Problem;
use super::record::MAX_VALUE_LEN;

#[derive(Clone, Copy, Default, PartialEq)]
enum Expect {
    /// An array or a record, outside any array.
    #[default]
    Any,
    FirstElement,
    Element,
    Comma,
}

/// Takes the text in pieces, and holds no more of it than twice the longest record.
#[derive(Default)]
pub(crate) struct ArraySplitter {
    pending: Vec<u8>,
    /// An unfinished record is tried again only once it has doubled, which keeps the work linear.
    retry_len: usize,
    lines_before: u64,
    expect: Expect,
}

impl ArraySplitter {
    /// Appends the records that `bytes` complete to `out`. No bytes mean the end. An error has its line.
    pub(crate) fn feed(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), (u64, Problem)> {
        self.pending.extend_from_slice(bytes);
        let ended = bytes.is_empty();
        if !ended && self.pending.len() < self.retry_len {
            return Ok(());
        }
        let mut scanner = Scanner::new(&self.pending);
        let line = |offset| {
            self.lines_before + 1 + memchr::memchr_iter(b'\n', &self.pending[..offset]).count() as u64
        };
        let done = loop {
            scanner.skip_space();
            let start = scanner.at;
            self.expect = match (self.expect, scanner.peek()) {
                (expect, None) if ended && expect != Expect::Any => {
                    return Err((line(start), Problem::TruncatedJson));
                }
                (_, None) => break start,
                (Expect::Any, _) if scanner.eat(b'[') => Expect::FirstElement,
                (Expect::FirstElement | Expect::Comma, _) if scanner.eat(b']') => Expect::Any,
                (Expect::Comma, _) if scanner.eat(b',') => Expect::Element,
                (Expect::Comma, _) => return Err((line(start), Problem::in_json(Fault::Syntax, &scanner))),
                (expect, _) => {
                    match scanner.value(0) {
                        // A number may go on in the next piece.
                        Ok(_) if !ended && scanner.peek().is_none() => break start,
                        Ok(record) => record.write_compact(out),
                        Err(Fault::Truncated) if !ended => break start,
                        Err(fault) => return Err((line(scanner.at), Problem::in_json(fault, &scanner))),
                    }
                    out.push(b'\n');
                    if expect == Expect::Any { Expect::Any } else { Expect::Comma }
                }
            };
        };
        let unfinished = self.pending.len() - done;
        if unfinished > MAX_VALUE_LEN {
            return Err((line(done), Problem::RecordTooLong(MAX_VALUE_LEN)));
        }
        (self.lines_before, self.retry_len) = (line(done) - 1, (2 * unfinished).min(MAX_VALUE_LEN + 1));
        self.pending.drain(..done);
        Ok(())
    }
}
