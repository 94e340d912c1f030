//! The vector splitter: marks the delimiters and line ends that are outside quotes.

use keyfold_rows::parse::{Kernel, Simd};

use super::syntax::Syntax;

/// Marks the whole lines of `text`, which starts at a record. It gives `None` if there are none, or if a
/// quote, a return or a byte is out of place.
pub(super) struct Marker<'a> {
    pub(super) text: &'a [u8],
    pub(super) syntax: Syntax,
    /// Gets 0, then the offset after each separator.
    pub(super) marks: &'a mut Vec<u32>,
}

pub(super) struct Marked {
    pub(super) marks: usize,
    pub(super) rows: usize,
    pub(super) quoted: bool,
    pub(super) inner_quotes: bool,
    pub(super) returns: bool,
}

/// What one block of 64 bytes passes to the next.
#[derive(Default)]
struct MarkProgress {
    marks: usize,
    rows: usize,
    /// All ones while inside quotes.
    inside: u64,
    /// Whether the last byte was one after which a quote may open.
    may_open: u64,
    /// Whether it was a closing quote.
    closed: u64,
    /// Whether it was the line ending that the file does not use, outside quotes.
    stray: u64,
    quotes: u64,
    doubled: u64,
    returns: u64,
    non_ascii: u64,
    faults: u64,
}

impl MarkProgress {
    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S, bytes: &[u8; 64], base: usize, syntax: Syntax, marks: &mut [u32]) {
        let block = simd.load(bytes);
        let mut newlines = simd.equal(block, syntax.newline);
        let mut separators = newlines | simd.equal(block, syntax.delimiter);
        let mut strays = simd.equal(block, syntax.newline ^ b'\n' ^ b'\r');
        let quotes = simd.equal(block, b'"') & if syntax.quotes { !0 } else { 0 };
        self.non_ascii |= simd.non_ascii(block);
        if quotes | strays | self.inside | self.closed | self.stray == 0 {
            self.may_open = separators >> 63;
        } else {
            let inside = simd.prefix_xor(quotes) ^ self.inside;
            (newlines, separators, strays) = (newlines & !inside, separators & !inside, strays & !inside);
            let (opening, closing) = (quotes & inside, quotes & !inside);
            let may_open = separators | closing;
            self.faults |= opening & !(may_open << 1 | self.may_open);
            self.faults |= (closing << 1 | self.closed) & !(separators | strays | opening);
            self.doubled |= (closing << 1 | self.closed) & opening;
            self.faults |= (strays << 1 | self.stray) & !newlines;
            self.inside = ((inside as i64) >> 63) as u64;
            (self.may_open, self.closed, self.stray) = (may_open >> 63, closing >> 63, strays >> 63);
            self.quotes |= quotes;
            self.returns |= strays;
        }
        if let Some(out) = marks[self.marks..].first_chunk_mut() {
            simd.positions(separators, base as u32 + 1, out);
        }
        self.marks += separators.count_ones() as usize;
        self.rows += newlines.count_ones() as usize;
    }
}

impl Kernel for Marker<'_> {
    type Output = Option<Marked>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Option<Marked> {
        let Self { text, syntax, marks } = self;
        let text = &text[..=memchr::memrchr(syntax.newline, text)?];
        if marks.len() < text.len() + 129 {
            marks.resize(text.len() + 129, 0);
        }
        marks[0] = 0;
        let mut state = MarkProgress { marks: 1, may_open: 1, ..MarkProgress::default() };
        let (blocks, tail) = text.as_chunks();
        for (index, bytes) in blocks.iter().enumerate() {
            simd.prefetch(bytes, 4096);
            state.step(simd, bytes, 64 * index, syntax, marks);
        }
        let mut padded = [b'0'; 64];
        padded[..tail.len()].copy_from_slice(tail);
        state.step(simd, &padded, 64 * blocks.len(), syntax, marks);

        // The last line break may be inside quotes, which leaves a part of a row.
        let last =
            marks[1..state.marks].iter().rposition(|&mark| text[mark as usize - 1] == syntax.newline)? + 1;
        let returns = state.returns != 0;
        let regular = state.faults == 0
            && !(returns && syntax.newline == b'\r')
            && (state.non_ascii == 0 || simdutf8::basic::from_utf8(text).is_ok());
        regular.then_some(Marked {
            marks: last + 1,
            rows: state.rows,
            quoted: state.quotes != 0,
            inner_quotes: state.doubled != 0,
            returns,
        })
    }
}
