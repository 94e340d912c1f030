//! The byte form of a [`Value`] that sorts as the value does.
//!
//! ```text
//! null, false, true, zero   tag
//! other numbers             tag, point, digits in pairs (1 + 0..=99), 0   all but the tag inverted if negative
//! text, nested JSON         tag, bytes with 0 as 1 1 and 1 as 1 2, 0
//! point                     128 + point if within ±126; else 0 or 255, then 8 bytes with the sign flipped
//! ```

use std::borrow::Cow;

use crate::{DecodeError, Digits, Number, Reader, Value};

const NULL: u8 = 1;
const FALSE: u8 = 2;
const TRUE: u8 = 3;
const NEGATIVE: u8 = 4;
const ZERO: u8 = 5;
const POSITIVE: u8 = 6;
const TEXT: u8 = 7;
const JSON: u8 = 8;

const END: u8 = 0;
const ESCAPE: u8 = 1;
/// A positive number with a smaller mantissa is coded by arithmetic, without being printed.
const SHORT_END: i64 = 10_i64.pow(16);
const MALFORMED: DecodeError = DecodeError::Invalid("a value is malformed");

impl<'a> Value<'a> {
    /// Appends bytes that compare as the values do, and are equal for equal values.
    ///
    /// No encoding is a prefix of another. So several in a row sort as a tuple, and inverting every
    /// bit of one reverses its order.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(NULL),
            Self::Bool(truth) => out.push(if *truth { TRUE } else { FALSE }),
            Self::Number(number) => match number.as_scaled() {
                Some((mantissa @ 1..SHORT_END, scale)) => encode_short(out, mantissa as u64, scale),
                _ => number.with_digits(|digits| encode_number(out, digits)),
            },
            Self::Text(text) => encode_text(out, TEXT, text),
            Self::Json(json) => encode_text(out, JSON, json),
        }
    }

    /// The first bytes that [`encode`](Self::encode) writes for the values of its type.
    pub fn tags(&self) -> std::ops::Range<u8> {
        match self {
            Self::Null => NULL..FALSE,
            Self::Bool(_) => FALSE..NEGATIVE,
            Self::Number(_) => NEGATIVE..TEXT,
            Self::Text(_) => TEXT..JSON,
            Self::Json(_) => JSON..JSON + 1,
        }
    }

    /// Reads what [`encode`](Self::encode) wrote.
    #[inline]
    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(match reader.byte()? {
            NULL => Self::Null,
            FALSE => Self::Bool(false),
            TRUE => Self::Bool(true),
            NEGATIVE => Self::Number(decode_number(reader, true)?),
            ZERO => Self::from(0),
            POSITIVE => Self::Number(match decode_short(reader.rest()) {
                Some((number, len)) => reader.take(len).map(|_| number)?,
                None => decode_number(reader, false)?,
            }),
            TEXT => Self::Text(decode_text(reader)?),
            JSON => Self::Json(decode_text(reader)?),
            _ => return Err(MALFORMED),
        })
    }
}

/// What [`encode_number`] writes for `mantissa / 10^scale`.
#[inline]
fn encode_short(out: &mut Vec<u8>, mantissa: u64, scale: u8) {
    let count = mantissa.ilog10() + 1;
    let digits = mantissa * POWERS[16 - count as usize];
    let four_pairs = |eight: u32| {
        let (high, low) = (eight / 10_000, eight % 10_000);
        u64::from((high / 100) | (high % 100) << 8 | (low / 100) << 16 | (low % 100) << 24)
    };
    let pairs = four_pairs((digits / 100_000_000) as u32) | four_pairs((digits % 100_000_000) as u32) << 32;
    let unused = pairs.leading_zeros() / 8;
    let mut bytes = [END; 11];
    (bytes[0], bytes[1]) = (POSITIVE, 128 + count as u8 - scale);
    bytes[2..10].copy_from_slice(&(pairs + ((u64::MAX / 255) >> (8 * unused))).to_le_bytes());
    // A copy of a fixed length needs no call.
    out.extend_from_slice(&bytes);
    out.truncate(out.len() - unused as usize);
}

const POWERS: [u64; 17] = {
    let (mut powers, mut at) = ([1; 17], 1);
    while at < powers.len() {
        powers[at] = 10 * powers[at - 1];
        at += 1;
    }
    powers
};

/// The positive number after a tag and the length of that, if it is short and of an ordinary size.
#[inline]
fn decode_short(bytes: &[u8]) -> Option<(Number<'static>, usize)> {
    let point = usize::from(bytes.first()?.checked_sub(128).filter(|&point| point <= 16)?);
    let (mut mantissa, mut pairs) = (0, 0);
    loop {
        match *bytes.get(1 + pairs)? {
            END if pairs > 0 => break,
            pair @ 1..=100 if pairs < 8 => {
                (mantissa, pairs) = (mantissa * 100 + u64::from(pair - 1), pairs + 1)
            }
            _ => return None,
        }
    }
    let (mantissa, scale) = match (2 * pairs).checked_sub(point) {
        None | Some(0) => (mantissa * POWERS[point - 2 * pairs], 0),
        Some(scale) if mantissa.is_multiple_of(10) => (mantissa / 10, scale - 1),
        Some(scale) => (mantissa, scale),
    };
    Some((Number::from_scaled(mantissa.into(), scale as u32), pairs + 2))
}

fn encode_number(out: &mut Vec<u8>, digits: Digits<'_>) {
    if digits.count() == 0 {
        return out.push(ZERO);
    }
    out.push(if digits.is_negative() { NEGATIVE } else { POSITIVE });
    let start = out.len();
    match digits.point() {
        point @ -126..=126 => out.push((point + 128) as u8),
        point => {
            out.push(if point < 0 { 0 } else { 255 });
            out.extend_from_slice(&(point ^ i64::MIN).to_be_bytes());
        }
    }
    let mut rest = digits.iter();
    while let Some(high) = rest.next() {
        out.push(1 + high * 10 + rest.next().unwrap_or(0));
    }
    out.push(END);
    if digits.is_negative() {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

fn decode_number(reader: &mut Reader<'_>, negative: bool) -> Result<Number<'static>, DecodeError> {
    let flip = if negative { 0xff } else { 0 };
    let point = match reader.byte()? ^ flip {
        0 | 255 => i64::from_be_bytes(reader.array()?.map(|byte| byte ^ flip)) ^ i64::MIN,
        near => i64::from(near) - 128,
    };
    let pairs = take_until(reader, END ^ flip)?;
    let (mut short, mut long) = ([0; 20], Vec::new());
    let digits = short.get_mut(..2 * pairs.len()).unwrap_or_else(|| {
        long.resize(2 * pairs.len(), 0);
        &mut long
    });
    for (two, pair) in digits.chunks_exact_mut(2).zip(pairs) {
        let pair = (pair ^ flip) - 1;
        two.copy_from_slice(&[b'0' + pair / 10, b'0' + pair % 10]);
    }
    Number::from_digits(negative, digits, point).ok_or(MALFORMED)
}

#[inline]
fn encode_text(out: &mut Vec<u8>, tag: u8, text: &str) {
    out.reserve(text.len() + 2);
    out.push(tag);
    if text.bytes().fold(false, |any, byte| any | (byte <= ESCAPE)) {
        for byte in text.bytes() {
            match byte {
                END | ESCAPE => out.extend_from_slice(&[ESCAPE, byte + 1]),
                _ => out.push(byte),
            }
        }
    } else {
        out.extend_from_slice(text.as_bytes());
    }
    out.push(END);
}

#[inline]
fn decode_text<'a>(reader: &mut Reader<'a>) -> Result<Cow<'a, str>, DecodeError> {
    let plain_len = memchr::memchr2(END, ESCAPE, reader.rest()).ok_or(DecodeError::Truncated)?;
    let is_plain = reader.rest()[plain_len] == END;
    let bytes = if is_plain { &reader.take(plain_len + 1)?[..plain_len] } else { take_until(reader, END)? };
    let escaped = str::from_utf8(bytes).map_err(|_| DecodeError::NotUtf8)?;
    if is_plain {
        return Ok(escaped.into());
    }
    let mut characters = escaped.chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        text.push(match character {
            '\x01' => match characters.next() {
                Some('\x01') => '\0',
                Some('\x02') => '\x01',
                _ => return Err(MALFORMED),
            },
            _ => character,
        });
    }
    Ok(text.into())
}

#[inline]
fn take_until<'a>(reader: &mut Reader<'a>, end: u8) -> Result<&'a [u8], DecodeError> {
    let len = reader.rest().iter().position(|&byte| byte == end).ok_or(DecodeError::Truncated)?;
    Ok(&reader.take(len + 1)?[..len])
}

#[test]
fn short_numbers_are_coded_as_any_other() {
    use quickcheck::{Gen, QuickCheck};

    fn agrees(mantissa: i64, shift: u8, zeros: u8, scale: u8) -> bool {
        let mantissa = (mantissa >> (shift % 64)).saturating_mul(10_i64.pow((zeros % 4).into()));
        let number = Number::from_scaled(mantissa.into(), (scale % 19).into());
        let (mut quick, mut plain) = (Vec::new(), Vec::new());
        Value::from(number.clone()).encode(&mut quick);
        number.with_digits(|digits| encode_number(&mut plain, digits));
        let mut reader = Reader::new(&plain);
        quick == plain && Value::decode(&mut reader) == Ok(number.into()) && reader.is_empty()
    }
    QuickCheck::new()
        .rng(Gen::from_size_and_seed(100, 1))
        .tests(20_000)
        .quickcheck(agrees as fn(_, _, _, _) -> _);
}
