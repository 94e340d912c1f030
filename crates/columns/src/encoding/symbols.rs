//! FSST: each byte of a compressed string stands for a symbol of up to eight bytes.
//!
//! A table of symbols is 256 of eight bytes each, then their 256 lengths. Blocks share it while it suits their text.

use std::collections::BTreeMap;
use std::hint::select_unpredictable;
use std::sync::Arc;

use fsst::{Compressor, ESCAPE_CODE};
use hashbrown::HashMap;

use crate::text_buffer::TextBuffer;

const TABLE_LEN: usize = 256 * 9;
/// Less text than this is stored as it is.
const WORTH_COMPRESSING: usize = 4 << 10;
/// Compressed text may take this many hundredths of its length. Past that, it is not worth decoding.
const WORST_RATIO: usize = 85;
/// Training takes milliseconds, so it is done at most once in so many blocks of a column.
const BLOCKS_BETWEEN_TRAININGS: u32 = 16;
/// Each takes about 160 KiB.
const MOST_COMPRESSORS: usize = 32;

/// Tables of symbols, by their ids.
pub(crate) type SymbolTables = BTreeMap<u64, Arc<[u8]>>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbols<'a>(&'a [u8; TABLE_LEN]);

impl<'a> Symbols<'a> {
    pub(crate) fn new(table: &'a [u8]) -> Option<Self> {
        table.try_into().ok().map(Self)
    }

    /// The library's decoder trusts its input, which a file does not deserve.
    #[inline(always)]
    pub(crate) fn expand(self, codes: &[u8], out: &mut TextBuffer<'_>) {
        let (symbols, lengths) = self.0.split_at(256 * 8);
        let (symbols, mut codes) = (symbols.as_chunks::<8>().0, codes.iter());
        while let Some(&code) = codes.next() {
            if code == ESCAPE_CODE {
                out.put_wide(&[codes.next().copied().unwrap_or_default()], 1);
            } else {
                out.put_wide(&symbols[usize::from(code)], lengths[usize::from(code)].into());
            }
        }
    }

    /// The same, and notes in `places` where `out` ends before each code and after the last. Short strings are
    /// quicker expanded together, since no branch then depends on where each ends.
    #[inline(always)]
    pub(crate) fn expand_noting(self, codes: &[u8], out: &mut TextBuffer<'_>, places: &mut [u32]) {
        let (symbols, lengths) = self.0.split_at(256 * 8);
        let (symbols, mut is_escaped) = (symbols.as_chunks::<8>().0, false);
        for (&code, place) in codes.iter().zip(&mut *places) {
            *place = out.len() as u32;
            let symbol = (u64::from_le_bytes(symbols[usize::from(code)]), lengths[usize::from(code)]);
            let is_escape = !is_escaped & (code == ESCAPE_CODE);
            let (word, len) = select_unpredictable(is_escaped, (code.into(), 1), symbol);
            out.put_wide(&word.to_le_bytes(), select_unpredictable(is_escape, 0, len).into());
            is_escaped = is_escape;
        }
        places[codes.len()] = out.len() as u32;
    }
}

/// Keeps a compressor for each column of text, from block to block.
#[derive(Default)]
pub(crate) struct Trainer {
    /// By a hash of the column's name. Two columns that collide only compress less well.
    columns: HashMap<u64, Trained>,
    block: u32,
    used: SymbolTables,
}

struct Trained {
    compressor: Compressor,
    id: u64,
    table: Arc<[u8]>,
    /// In hundredths, on the text that it was trained on and on the last.
    first_ratio: Option<usize>,
    last_ratio: usize,
    trained_in: u32,
    used_in: u32,
}

impl Trainer {
    /// Fills `codes` and `ends`, and gives the id of the symbols. `None` if the strings are better left alone.
    pub(crate) fn compress(
        &mut self,
        column: u64,
        strings: &[&[u8]],
        codes: &mut Vec<u8>,
        ends: &mut Vec<u64>,
    ) -> Option<u64> {
        let len: usize = strings.iter().map(|string| string.len()).sum();
        let known = self.columns.get(&column);
        if len < WORTH_COMPRESSING || (known.is_none() && self.columns.len() == MOST_COMPRESSORS) {
            return None;
        }
        if known.is_none_or(|known| known.is_due(self.block)) {
            self.columns.insert(column, Trained::new(strings, self.block));
        }
        let trained = self.columns.get_mut(&column)?;
        trained.used_in = self.block;
        if trained.last_ratio > WORST_RATIO {
            return None;
        }
        trained.compressor.compress_bulk_into::<{ Compressor::DEFAULT_BULK_LANES }>(strings, codes, ends);
        trained.last_ratio = codes.len() * 100 / len;
        trained.first_ratio.get_or_insert(trained.last_ratio);
        (trained.last_ratio <= WORST_RATIO).then(|| {
            self.used.insert(trained.id, Arc::clone(&trained.table));
            trained.id
        })
    }

    /// Gives the tables that the block has used.
    pub(crate) fn end_block(&mut self) -> SymbolTables {
        self.block += 1;
        self.columns.retain(|_, trained| self.block - trained.used_in <= BLOCKS_BETWEEN_TRAININGS);
        std::mem::take(&mut self.used)
    }
}

impl Trained {
    fn new(strings: &[&[u8]], block: u32) -> Self {
        let compressor = Compressor::train(&strings.to_vec());
        let mut table = [0; TABLE_LEN];
        for (code, (symbol, &len)) in
            compressor.symbol_table().iter().zip(compressor.symbol_lengths()).enumerate()
        {
            table[code * 8..][..8].copy_from_slice(&symbol.to_u64().to_le_bytes());
            table[256 * 8 + code] = len;
        }
        let id = fastrand::u64(1..);
        Self {
            compressor,
            id,
            table: table.into(),
            first_ratio: None,
            last_ratio: 0,
            trained_in: block,
            used_in: block,
        }
    }

    fn is_due(&self, block: u32) -> bool {
        let has_worsened = self.first_ratio.is_some_and(|first| self.last_ratio > first + first / 8);
        (has_worsened || self.last_ratio > WORST_RATIO) && block - self.trained_in >= BLOCKS_BETWEEN_TRAININGS
    }
}
