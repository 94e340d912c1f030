//! The bounded reader behind every decoder.

use crate::varint;

/// Why bytes could not be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The bytes end before the item does.
    #[error("the bytes end too soon")]
    Truncated,
    /// Bytes follow the item.
    #[error("unexpected bytes follow the end")]
    TrailingBytes,
    /// Text is not UTF-8.
    #[error("the text is not UTF-8")]
    NotUtf8,
    /// A checksum does not match.
    #[error("the checksum does not match")]
    Checksum,
    /// The bytes break the rule that the message gives.
    #[error("{0}")]
    Invalid(&'static str),
}

/// Reads from a slice. It lends what it reads, so a false length costs an error and no memory.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Starts at the first of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// The bytes not yet read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Whether all has been read.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Fails unless all has been read.
    pub fn finish(self) -> Result<(), DecodeError> {
        if self.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }

    /// The next `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..len).ok_or(DecodeError::Truncated)
    }

    /// The next `N` bytes, ready for `from_be_bytes` and the like.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*array)
    }

    /// The next byte.
    #[inline]
    pub fn byte(&mut self) -> Result<u8, DecodeError> {
        self.array().map(|[byte]| byte)
    }

    /// What [`varint::put`] wrote.
    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64, DecodeError> {
        if let [byte @ ..0x80, rest @ ..] = self.rest {
            self.rest = rest;
            return Ok((*byte).into());
        }
        let word = self.rest.first_chunk().map_or(u64::MAX, |word| u64::from_le_bytes(*word));
        let ends = !word & 0x8080_8080_8080_8080;
        if ends == 0 {
            return self.varint_by_bytes();
        }
        self.rest = &self.rest[ends.trailing_zeros() as usize / 8 + 1..];
        // Closes the gaps between the groups of 7 bits, then of 14, then of 28.
        let bits = word & (ends ^ (ends - 1));
        let bits = (bits & 0x007f_007f_007f_007f) | (bits & 0x7f00_7f00_7f00_7f00) >> 1;
        let bits = (bits & 0x0000_3fff_0000_3fff) | (bits & 0x3fff_0000_3fff_0000) >> 2;
        Ok((bits & 0x0fff_ffff) | (bits & 0x0fff_ffff_0000_0000) >> 4)
    }

    /// For one that is longer than eight bytes, or near the end.
    fn varint_by_bytes(&mut self) -> Result<u64, DecodeError> {
        let mut value = 0;
        for index in 0..varint::MAX_LEN {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                if index == varint::MAX_LEN - 1 && byte > 1 {
                    break;
                }
                return Ok(value);
            }
        }
        Err(DecodeError::Invalid("a varint does not fit in 64 bits"))
    }

    /// A varint that must fit in `T`.
    #[inline]
    pub fn varint_as<T: TryFrom<u64>>(&mut self) -> Result<T, DecodeError> {
        T::try_from(self.varint()?).map_err(|_| DecodeError::Invalid("a number is out of range"))
    }

    /// What [`varint::put_signed`] wrote.
    #[inline]
    pub fn signed_varint(&mut self) -> Result<i64, DecodeError> {
        self.varint().map(crate::varint::to_signed)
    }

    /// A count of items that take a byte or more each, and so a safe size to allocate for.
    pub fn count(&mut self) -> Result<usize, DecodeError> {
        let count = self.varint_as()?;
        if count <= self.rest.len() { Ok(count) } else { Err(DecodeError::Truncated) }
    }

    /// What [`varint::put_bytes`] wrote.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], DecodeError> {
        let len = self.varint_as()?;
        self.take(len)
    }

    /// What [`varint::put_optional_bytes`] wrote.
    #[inline]
    pub fn optional_bytes(&mut self) -> Result<Option<&'a [u8]>, DecodeError> {
        self.varint_as::<usize>()?.checked_sub(1).map(|len| self.take(len)).transpose()
    }

    /// What [`varint::put_bytes`] wrote, which must be UTF-8.
    #[inline]
    pub fn text(&mut self) -> Result<&'a str, DecodeError> {
        str::from_utf8(self.bytes()?).map_err(|_| DecodeError::NotUtf8)
    }
}

#[test]
fn a_varint_of_any_length_comes_back_whatever_follows_it() {
    let near_powers = (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, 0xa5c3_96e1_d2b4_78f0 >> bit]);
    for value in near_powers.chain([u64::MAX]) {
        for after in [&[][..], &[0], &[0xff; 9], &[0; 9]] {
            let mut bytes = Vec::new();
            varint::put(&mut bytes, value);
            assert_eq!(Reader::new(&bytes[..bytes.len() - 1]).varint(), Err(DecodeError::Truncated));
            bytes.extend_from_slice(after);
            let mut reader = Reader::new(&bytes);
            assert_eq!((reader.varint(), reader.rest()), (Ok(value), after));
        }
    }
}
