//! The values of one field in a block, in a column for each kind.
//!
//! ```text
//! [presence] and if any: [greatest scale: u8] [all fit that scale: u8] [integers: mantissas] [integers: scales]
//! [presence] and if any: [0, or 1 if any has escapes] [texts: strings as they were written, without their quotes]
//!                    or: [2] [numerals]
//! [presence] and if any: [texts: any other JSON as it was written]
//! ```
//!
//! A row that has the field and is in none of them holds `null`.

use keyfold_index::Run;
use keyfold_rows::Raw;
use keyfold_rows::parse::{rescale, short_number};
use keyfold_wire::Reader;

use crate::encoding::{Integers, Numerals, NumeralsBuilder, Presence, Texts, Trainer};
use crate::parts::{PADDING, PartError, at_most};
use crate::schema::Bounds;
use crate::text_buffer::TextBuffer;

/// Longer text is not worth keeping as a bound.
const LONGEST_BOUND: usize = 64;
const NUMERALS: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Numbers<'a> {
    pub(crate) presence: Presence<'a>,
    /// `1.50` is 150 with a scale of 2.
    pub(crate) mantissas: Integers<'a>,
    pub(crate) scales: Integers<'a>,
    /// The greatest scale, if every number fits 64 bits at it.
    pub(crate) common_scale: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TextColumn<'a> {
    pub(crate) presence: Presence<'a>,
    pub(crate) texts: Texts<'a>,
    pub(crate) has_escapes: bool,
}

/// One of a leaf's columns.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LeafColumn<'a> {
    Numbers(Numbers<'a>),
    Strings(TextColumn<'a>),
    /// In place of strings.
    Numerals(Presence<'a>, Numerals<'a>),
    Json(TextColumn<'a>),
}

impl<'a> LeafColumn<'a> {
    /// Appends a leaf's columns to `columns`.
    pub(crate) fn decode(
        reader: &mut Reader<'a>,
        rows: usize,
        file: &'a Run,
        columns: &mut Vec<Self>,
    ) -> Result<(), PartError> {
        if let Some(presence) = Presence::decode(reader, rows)? {
            let (scale, fits) = (at_most(reader, 18)? as u8, reader.byte()? != 0);
            let mut next = || Integers::decode(reader, presence.count);
            let (mantissas, scales) = (next()?, next()?);
            columns.push(Self::Numbers(Numbers {
                presence,
                mantissas,
                scales,
                common_scale: fits.then_some(scale),
            }));
        }
        if let Some(presence) = Presence::decode(reader, rows)? {
            columns.push(match at_most(reader, NUMERALS.into())? as u8 {
                NUMERALS => Self::Numerals(presence, Numerals::decode(reader, presence.count)?),
                form => Self::Strings(TextColumn {
                    presence,
                    has_escapes: form != 0,
                    texts: Texts::decode(reader, presence.count, file)?,
                }),
            });
        }
        if let Some(presence) = Presence::decode(reader, rows)? {
            columns.push(Self::Json(TextColumn {
                presence,
                has_escapes: false,
                texts: Texts::decode(reader, presence.count, file)?,
            }));
        }
        Ok(())
    }

    /// See [`RowBlock::prefetch`](crate::row_block::RowBlock::prefetch).
    #[inline(always)]
    pub(crate) fn prefetch(&self, row: usize, stage: usize) {
        match self {
            Self::Numbers(numbers)
                if stage == 0
                    && let Some(at) = numbers.presence.place(row) =>
            {
                numbers.mantissas.prefetch(at);
                numbers.scales.prefetch(at);
            }
            Self::Strings(column) | Self::Json(column) if let Some(at) = column.presence.place(row) => {
                column.texts.prefetch(at, stage);
            }
            Self::Numerals(presence, numerals)
                if stage == 0
                    && let Some(at) = presence.place(row) =>
            {
                numerals.integers.prefetch(at);
            }
            _ => {}
        }
    }
}

/// Writes the JSON that `row` has in a leaf's `columns`.
#[inline(always)]
pub(crate) fn put_value(columns: &[LeafColumn<'_>], row: usize, out: &mut TextBuffer<'_>) {
    for column in columns {
        match column {
            LeafColumn::Numbers(numbers) if let Some(at) = numbers.presence.place(row) => {
                return out.put_decimal(numbers.mantissas.get(at), numbers.scales.index(at));
            }
            LeafColumn::Strings(column) if let Some(at) = column.presence.place(row) => {
                out.put_wide(b"\"", 1);
                column.texts.put(at, out);
                return out.put_wide(b"\"", 1);
            }
            LeafColumn::Numerals(presence, numerals) if let Some(at) = presence.place(row) => {
                out.put_wide(b"\"", 1);
                out.put_with(|room| numerals.write(numerals.integers.get(at), room));
                return out.put_wide(b"\"", 1);
            }
            LeafColumn::Json(column) if let Some(at) = column.presence.place(row) => {
                return column.texts.put(at, out);
            }
            _ => {}
        }
    }
    out.put_wide(b"null", 4);
}

/// No less than the length of what [`put_value`] writes.
pub(crate) fn most_len(columns: &[LeafColumn<'_>], row: usize) -> usize {
    let of_column = |column: &LeafColumn<'_>| match column {
        LeafColumn::Numbers(_) => None,
        LeafColumn::Numerals(presence, _) => presence.has(row).then_some(PADDING),
        LeafColumn::Strings(column) | LeafColumn::Json(column) => {
            Some(column.texts.most_len(column.presence.place(row)?))
        }
    };
    // Any number is shorter than this, and so are two quotes.
    24 + columns.iter().find_map(of_column).unwrap_or(0)
}

/// The mantissa and scale of a JSON number of many digits, if they fit.
#[cold]
fn long_number(json: &[u8]) -> Option<(i64, usize)> {
    let text =
        str::from_utf8(Some(json).filter(|json| json.len() <= 21 && json[json.len() - 1].is_ascii_digit())?)
            .ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some(([whole, fraction].concat().parse().ok()?, fraction.len())).filter(|&(_, scale)| scale <= 18)
}

/// Gathers the values of one field.
#[derive(Default)]
pub(crate) struct LeafBuilder<'a> {
    number_rows: Vec<u16>,
    mantissas: Vec<i64>,
    scales: Vec<i64>,
    string_rows: Vec<u16>,
    strings: Vec<&'a [u8]>,
    has_escapes: bool,
    json_rows: Vec<u16>,
    json: Vec<&'a [u8]>,
}

impl<'a> LeafBuilder<'a> {
    /// Adds `value`, which is valid JSON and a part of `text`.
    #[inline]
    pub(crate) fn push(&mut self, row: u16, value: &'a [u8], text: &'a [u8]) {
        match value {
            [b'n', ..] => return,
            [b'"', inner @ .., b'"'] => {
                let has_escapes = inner.iter().fold(false, |any, &byte| any | (byte == b'\\'));
                // Half a surrogate pair is no text.
                if !has_escapes || Raw::from_valid(value).text().is_some() {
                    self.has_escapes |= has_escapes;
                    self.string_rows.push(row);
                    return self.strings.push(inner);
                }
            }
            _ => {
                let start = value.as_ptr().addr() - text.as_ptr().addr();
                // A mantissa would lose the sign of -0.
                if let Some((mantissa, scale)) =
                    short_number(text, start, start + value.len(), b'.').or_else(|| long_number(value))
                    && (mantissa != 0 || value[0] != b'-')
                {
                    self.number_rows.push(row);
                    self.mantissas.push(mantissa);
                    return self.scales.push(scale as i64);
                }
            }
        }
        self.json_rows.push(row);
        self.json.push(value);
    }

    pub(crate) fn has_objects(&self) -> bool {
        self.json.iter().any(|value| value.starts_with(b"{"))
    }

    /// `column` tells this field's text from that of others, from block to block.
    pub(crate) fn encode(
        self,
        rows: usize,
        column: u64,
        trainer: &mut Trainer,
        out: &mut Vec<u8>,
    ) -> Bounds<'a> {
        let kinds = [&self.number_rows, &self.string_rows, &self.json_rows]
            .into_iter()
            .filter(|rows| !rows.is_empty())
            .count();
        let mut bounds = Bounds::Unknown;
        Presence::encode(&self.number_rows, rows, out);
        if let Some(&scale) = self.scales.iter().max() {
            let ends = self.mantissas.iter().zip(&self.scales).try_fold(
                [i64::MAX, i64::MIN],
                |[least, most], (&mantissa, &own)| {
                    rescale(mantissa, own as usize, scale as usize).map(|it| [least.min(it), most.max(it)])
                },
            );
            bounds = ends.map_or(bounds, |ends| Bounds::Numbers(ends, scale as u8));
            out.extend([scale as u8, ends.is_some().into()]);
            Integers::encode(&self.mantissas, out);
            Integers::encode(&self.scales, out);
        }
        Presence::encode(&self.string_rows, rows, out);
        if let Some(numerals) = NumeralsBuilder::new(&self.strings).filter(|_| !self.has_escapes) {
            out.push(NUMERALS);
            bounds = Bounds::Texts(numerals.encode(out).map(|at| self.strings[at]));
        } else if !self.strings.is_empty() {
            out.push(self.has_escapes.into());
            let stored = Texts::encode(self.strings, column, trainer, out);
            if !self.has_escapes
                && let (Some(least), Some(most)) = (stored.iter().min(), stored.iter().max())
                && least.len().max(most.len()) <= LONGEST_BOUND
            {
                bounds = Bounds::Texts([least, most]);
            }
        }
        Presence::encode(&self.json_rows, rows, out);
        if !self.json.is_empty() {
            Texts::encode(self.json, !column, trainer, out);
        }
        if kinds == 1 { bounds } else { Bounds::Unknown }
    }
}
