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
            Self::Number(number) => number.with_digits(|digits| encode_number(out, digits)),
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
            POSITIVE => Self::Number(decode_number(reader, false)?),
            TEXT => Self::Text(decode_text(reader)?),
            JSON => Self::Json(decode_text(reader)?),
            _ => return Err(MALFORMED),
        })
    }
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
    let escaped = str::from_utf8(take_until(reader, END)?).map_err(|_| DecodeError::NotUtf8)?;
    if !escaped.as_bytes().contains(&ESCAPE) {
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
