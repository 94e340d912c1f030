//! The values of one field in a block, in a column for each kind.
//!
//! ```text
//! [presence] and if any: [greatest scale: u8] [all fit that scale: u8] [integers: mantissas] [integers: scales]
//! [presence] and if any: [has escapes: u8] [texts: strings as they were written, without their quotes]
//! [presence] and if any: [texts: any other JSON as it was written]
//! ```
//!
//! A row that has the field and is in none of them holds `null`.

use keyfold_index::Run;
use keyfold_rows::Raw;
use keyfold_rows::parse::{POWERS_OF_TEN, rescale, short_number};
use keyfold_wire::Reader;

use crate::encoding::{Integers, Presence, Texts, Trainer};
use crate::parts::{PartError, at_most};
use crate::schema::Bounds;

/// Longer text is not worth keeping as a bound.
const LONGEST_BOUND: usize = 64;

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
            let has_escapes = reader.byte()? != 0;
            columns.push(Self::Strings(TextColumn {
                presence,
                has_escapes,
                texts: Texts::decode(reader, presence.count, file)?,
            }));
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

    #[inline(always)]
    pub(crate) fn presence(&self) -> &Presence<'a> {
        match self {
            Self::Numbers(numbers) => &numbers.presence,
            Self::Strings(column) | Self::Json(column) => &column.presence,
        }
    }

    /// Starts to load the value of `row`. Text takes a `second` call, since its place has to be read first.
    #[inline(always)]
    pub(crate) fn prefetch(&self, row: usize, second: bool) {
        match self {
            Self::Numbers(_) if second => {}
            _ if let Some(at) = self.presence().place(row) => match self {
                Self::Numbers(numbers) => numbers.mantissas.prefetch(at),
                Self::Strings(column) | Self::Json(column) if second => column.texts.prefetch_string(at),
                Self::Strings(column) | Self::Json(column) => column.texts.prefetch(at),
            },
            _ => {}
        }
    }
}

/// Appends the JSON that `row` has in a leaf's `columns`.
#[inline(always)]
pub(crate) fn put_value(columns: &[LeafColumn<'_>], row: usize, out: &mut Vec<u8>) {
    for column in columns {
        let Some(at) = column.presence().place(row) else { continue };
        return match column {
            LeafColumn::Numbers(numbers) => {
                put_number(numbers.mantissas.get(at), numbers.scales.index(at), out)
            }
            LeafColumn::Strings(column) => {
                out.push(b'"');
                column.texts.put(at, out);
                out.push(b'"');
            }
            LeafColumn::Json(column) => column.texts.put(at, out),
        };
    }
    out.extend_from_slice(b"null");
}

#[inline(always)]
fn put_number(mantissa: i64, scale: usize, out: &mut Vec<u8>) {
    if mantissa < 0 {
        out.push(b'-');
    }
    let (magnitude, scale) = (mantissa.unsigned_abs(), scale.min(18));
    if scale == 0 {
        return put_digits(magnitude, 1, out);
    }
    let unit = POWERS_OF_TEN[scale] as u64;
    put_digits(magnitude / unit, 1, out);
    out.push(b'.');
    put_digits(magnitude % unit, scale, out);
}

/// Appends `number`, with leading zeros up to `least` digits.
#[inline(always)]
fn put_digits(number: u64, least: usize, out: &mut Vec<u8>) {
    if number >= 100_000_000 || least > 8 {
        return put_many_digits(number, least, out);
    }
    // Halves, pairs and digits are split side by side in one word, so no branch depends on the number's length.
    let halves = (number / 10_000) | ((number % 10_000) << 32);
    let hundreds = ((halves * 10_486) >> 20) & 0x7f_0000_007f;
    let pairs = hundreds | (halves - hundreds * 100) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = tens | (pairs - tens * 10) << 8;
    let zeros = (digits.trailing_zeros() as usize / 8).min(8 - least);
    let end = out.len() + 8 - zeros;
    out.extend_from_slice(&((digits | u64::from_le_bytes([b'0'; 8])) >> (8 * zeros)).to_le_bytes());
    out.truncate(end);
}

#[inline(never)]
fn put_many_digits(number: u64, least: usize, out: &mut Vec<u8>) {
    put_digits(number / 100_000_000, least.saturating_sub(8).max(1), out);
    put_digits(number % 100_000_000, 8, out);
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
                if let Some((mantissa, scale)) = short_number(text, start, start + value.len(), b'.')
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
        if !self.strings.is_empty() {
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

#[test]
fn digits_are_those_that_rust_prints() {
    let mut random = fastrand::Rng::with_seed(1);
    let edges = POWERS_OF_TEN.iter().flat_map(|&power| [power as u64 - 1, power as u64]);
    for number in (0..20_000).chain(edges).chain((0..20_000).map(|_| random.u64(..) >> random.u32(..64))) {
        for least in [1, 2, 8, 9, 18] {
            let mut out = Vec::new();
            put_digits(number, least, &mut out);
            assert_eq!(out, format!("{number:0least$}").as_bytes());
        }
    }
}
