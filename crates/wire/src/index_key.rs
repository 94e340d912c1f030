//! A key of an index, and its serialized form.
//!
//! ```text
//!             byte 01   byte 02   end of key   the null key
//! Standard    02 01     02 02     01           02 05
//! Polaris     02 03     02 04     01           02 05
//! ```

use std::fmt::{self, Write};

use smallvec::SmallVec;

use crate::{DecodeError, Reader};

const END: u8 = 1;
const ESCAPE: u8 = 2;
const NULL_KEY: [u8; 2] = [ESCAPE, 5];

/// How an [`IndexKey`] is serialized. Apache Polaris documents one way and its code uses another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// As documented: 01 is written 02 01, and 02 is written 02 02.
    #[default]
    Standard,
    /// As Polaris stores it: 01 is written 02 03, 02 is written 02 04, and a key has at most 500 bytes.
    Polaris,
}

impl Dialect {
    /// The most bytes that a key may have before escaping.
    pub fn max_key_len(self) -> usize {
        match self {
            Self::Standard => IndexKey::MAX_BYTES,
            Self::Polaris => IndexKey::MAX_LENGTH,
        }
    }

    /// What is added to a byte when it is written after an escape.
    fn escape_shift(self) -> u8 {
        match self {
            Self::Standard => 0,
            Self::Polaris => 2,
        }
    }
}

/// Why an [`IndexKey`] could not be made, written or converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum KeyError {
    #[error("an index key has {len} bytes; the limit is {limit}")]
    TooManyBytes { len: usize, limit: usize },
    #[error("an index key has {units} UTF-16 units of text; the limit is 500")]
    TextTooLong { units: usize },
    #[error("an index key of {len} bytes is not an integer, which has 8")]
    NotAnInteger { len: usize },
    #[error("the serialized key needs {needed} bytes, and the buffer has {available}")]
    NoRoom { needed: usize, available: usize },
}

/// A short byte string, ordered as unsigned bytes. Up to 32 bytes are held without allocating.
///
/// ```
/// use keyfold_wire::{Dialect, IndexKey, Reader};
///
/// let key = IndexKey::from_text("a\u{1}")?;
/// let mut bytes = Vec::new();
/// key.serialize(Dialect::Standard, &mut bytes)?;
/// assert_eq!(bytes, b"a\x02\x01\x01");
/// assert_eq!(IndexKey::deserialize(Dialect::Standard, &mut Reader::new(&bytes)), Ok(Some(key)));
/// # Ok::<(), keyfold_wire::KeyError>(())
/// ```
///
/// An integer has two forms: [`ordered_i64`](Self::ordered_i64), which sorts as numbers do, and Polaris's
/// [`from_i64`](Self::from_i64). The bytes do not tell which they are, so no conversion picks one for you:
///
/// ```compile_fail,E0277
/// let _: keyfold_wire::IndexKey = (-1_i64).into();
/// ```
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IndexKey(SmallVec<[u8; 32]>);

impl IndexKey {
    /// The most UTF-16 units in a key made from text.
    pub const MAX_LENGTH: usize = 500;
    /// The most bytes in a key: one UTF-16 unit takes up to three.
    pub const MAX_BYTES: usize = 3 * Self::MAX_LENGTH;

    /// A key of these bytes.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, KeyError> {
        check_len(bytes, Dialect::Standard).map(|()| Self(SmallVec::from_slice(bytes)))
    }

    /// A key of the UTF-8 of `text`.
    pub fn from_text(text: &str) -> Result<Self, KeyError> {
        if text.len() > Self::MAX_LENGTH {
            let units = text.encode_utf16().count();
            if units > Self::MAX_LENGTH {
                return Err(KeyError::TextTooLong { units });
            }
        }
        Self::from_bytes(text.as_bytes())
    }

    /// Polaris's key for a `long`: eight big-endian bytes, so negative numbers sort last.
    /// [`ordered_i64`](Self::ordered_i64) sorts them first.
    pub fn from_i64(value: i64) -> Self {
        Self(SmallVec::from_slice(&value.to_be_bytes()))
    }

    /// A key of eight bytes that sorts as the number does.
    pub fn ordered_i64(value: i64) -> Self {
        Self::from_i64(value ^ i64::MIN)
    }

    /// The number that [`from_i64`](Self::from_i64) was given.
    pub fn as_i64(&self) -> Result<i64, KeyError> {
        let bytes = self.as_bytes().try_into().map_err(|_| KeyError::NotAnInteger { len: self.0.len() })?;
        Ok(i64::from_be_bytes(bytes))
    }

    /// The number that [`ordered_i64`](Self::ordered_i64) was given.
    pub fn as_ordered_i64(&self) -> Result<i64, KeyError> {
        self.as_i64().map(|value| value ^ i64::MIN)
    }

    /// Its bytes, unescaped.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether it starts with `prefix`. Every key starts with the empty one.
    #[inline]
    pub fn starts_with(&self, prefix: &IndexKey) -> bool {
        self.0.starts_with(&prefix.0)
    }

    /// `prefix`, then the key with each byte outside `!` to `~` written as `x` and two hex digits.
    pub fn to_safe_string(&self, prefix: &str) -> String {
        let mut text = String::from(prefix);
        for &byte in &self.0 {
            if byte.is_ascii_graphic() {
                text.push(byte.into());
            } else {
                write!(text, "x{byte:02x}").expect("writing to a string cannot fail");
            }
        }
        text
    }

    /// How many bytes [`serialize`](Self::serialize) writes, in either dialect.
    #[inline]
    pub fn serialized_size(&self) -> usize {
        self.0.len() + self.0.iter().filter(|&&byte| is_special(byte)).count() + 1
    }

    /// Appends the escaped bytes and the terminator. Serialized keys do not sort as keys do.
    #[inline]
    pub fn serialize(&self, dialect: Dialect, out: &mut Vec<u8>) -> Result<(), KeyError> {
        check_len(&self.0, dialect)?;
        let size = self.serialized_size();
        out.reserve(size);
        if size == self.0.len() + 1 {
            out.extend_from_slice(&self.0);
            out.push(END);
        } else {
            out.extend(self.serialized_bytes(dialect));
        }
        Ok(())
    }

    /// Serializes into the start of `target` and returns the size. On an error nothing is written.
    pub fn serialize_into(&self, dialect: Dialect, target: &mut [u8]) -> Result<usize, KeyError> {
        check_len(&self.0, dialect)?;
        match (self.serialized_size(), target.len()) {
            (needed, available) if needed > available => Err(KeyError::NoRoom { needed, available }),
            _ => Ok(self.serialize_no_fail(dialect, target)),
        }
    }

    /// Writes as much of the serialized form as fits, even half an escape, and returns how much that was.
    pub fn serialize_no_fail(&self, dialect: Dialect, target: &mut [u8]) -> usize {
        target.iter_mut().zip(self.serialized_bytes(dialect)).map(|(slot, byte)| *slot = byte).count()
    }

    /// Reads one serialized key; `None` is the null key.
    #[inline]
    pub fn deserialize(dialect: Dialect, reader: &mut Reader<'_>) -> Result<Option<Self>, DecodeError> {
        let mut key = SmallVec::new();
        let present = unescape(dialect, reader, |bytes| key.extend_from_slice(bytes))?;
        Ok(present.then_some(Self(key)))
    }

    /// Consumes exactly what [`deserialize`](Self::deserialize) would, and fails where it would.
    #[inline]
    pub fn skip(dialect: Dialect, reader: &mut Reader<'_>) -> Result<(), DecodeError> {
        unescape(dialect, reader, |_| ()).map(drop)
    }

    fn serialized_bytes(&self, dialect: Dialect) -> impl Iterator<Item = u8> {
        let escaped = move |&byte: &u8| match is_special(byte) {
            true => [ESCAPE, byte + dialect.escape_shift()].into_iter().take(2),
            false => [byte, 0].into_iter().take(1),
        };
        self.0.iter().flat_map(escaped).chain([END])
    }
}

#[inline]
fn is_special(byte: u8) -> bool {
    matches!(byte, END | ESCAPE)
}

#[inline]
fn check_len(key: &[u8], dialect: Dialect) -> Result<(), KeyError> {
    let (len, limit) = (key.len(), dialect.max_key_len());
    if len <= limit { Ok(()) } else { Err(KeyError::TooManyBytes { len, limit }) }
}

/// Gives `sink` the bytes of the next key in pieces. False means the null key.
#[inline]
fn unescape(
    dialect: Dialect,
    reader: &mut Reader<'_>,
    mut sink: impl FnMut(&[u8]),
) -> Result<bool, DecodeError> {
    const TOO_LONG: DecodeError = DecodeError::Invalid("an index key is longer than its dialect allows");
    if reader.rest().starts_with(&NULL_KEY) {
        return reader.take(NULL_KEY.len()).map(|_| false);
    }
    let mut room = dialect.max_key_len();
    loop {
        let window = &reader.rest()[..reader.rest().len().min(room + 1)];
        let Some(plain) = memchr::memchr2(END, ESCAPE, window) else {
            return Err(if window.len() > room { TOO_LONG } else { DecodeError::Truncated });
        };
        sink(reader.take(plain)?);
        if reader.byte()? == END {
            return Ok(true);
        }
        let byte = reader.byte()?.wrapping_sub(dialect.escape_shift());
        if !is_special(byte) {
            return Err(DecodeError::Invalid("an index key holds an escape that its dialect does not have"));
        }
        room = room.checked_sub(plain + 1).ok_or(TOO_LONG)?;
        sink(&[byte]);
    }
}

/// Stores a key, or null, as the value of an index entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IndexKeySerializer(pub Dialect);

impl IndexKeySerializer {
    /// How many bytes [`serialize`](Self::serialize) writes.
    pub fn serialized_size(self, value: Option<&IndexKey>) -> usize {
        value.map_or(NULL_KEY.len(), IndexKey::serialized_size)
    }

    /// Appends `value`.
    pub fn serialize(self, value: Option<&IndexKey>, out: &mut Vec<u8>) -> Result<(), KeyError> {
        match value {
            Some(key) => key.serialize(self.0, out)?,
            None => out.extend_from_slice(&NULL_KEY),
        }
        Ok(())
    }

    /// Reads one value.
    pub fn deserialize(self, reader: &mut Reader<'_>) -> Result<Option<IndexKey>, DecodeError> {
        IndexKey::deserialize(self.0, reader)
    }

    /// Passes over one value.
    pub fn skip(self, reader: &mut Reader<'_>) -> Result<(), DecodeError> {
        IndexKey::skip(self.0, reader)
    }
}

impl AsRef<[u8]> for IndexKey {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl std::str::FromStr for IndexKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        Self::from_text(text)
    }
}

/// The key as UTF-8, with U+FFFD for other bytes.
impl fmt::Display for IndexKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for IndexKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IndexKey(\"{}\")", self.0.escape_ascii())
    }
}

/// A key is a string of its bytes in padded standard base64.
#[cfg(feature = "serde")]
mod base64_string {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::de::Error;

    use super::IndexKey;

    impl serde::Serialize for IndexKey {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_str(&STANDARD.encode(self.as_bytes()))
        }
    }

    impl<'de> serde::Deserialize<'de> for IndexKey {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let bytes = STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
            Self::from_bytes(&bytes).map_err(D::Error::custom)
        }
    }
}
