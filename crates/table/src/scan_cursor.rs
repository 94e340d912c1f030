//! The place from which a scan continues.
//!
//! ```text
//! version: u8 = 1   order: u32, little-endian   values: bytes   key: bytes
//! ```
//!
//! `order` is a checksum of the names of the order's fields, and `values` their sortable values in the last row.
//! Whoever makes a cursor need not know the table's declaration: the values are cast when the next scan is bound.

use std::fmt;

use keyfold_rows::Cast;
use keyfold_wire::{DecodeError, Reader, Value, frame, varint};

use crate::{Error, checked_text};

const VERSION: u8 = 1;
const MALFORMED: &str = "that is not a cursor; copy one whole from the page before";

/// The place of one row in a scan's order, from [`Scan::cursor_at`](crate::Scan::cursor_at).
///
/// It holds nothing open, so it works in any process and at any later time, even if its row has gone. Its text is
/// safe in a URL. That text shows the row's key and ordered values to whoever decodes it.
#[derive(Clone, PartialEq, Eq)]
pub struct ScanCursor {
    order: u32,
    pub(crate) values: Vec<u8>,
    pub(crate) key: Vec<u8>,
}

impl ScanCursor {
    pub(crate) fn new(order_by: &[String], values: Vec<u8>, key: &[u8]) -> Self {
        Self { order: checksum(order_by), values, key: key.into() }
    }

    /// Refuses it unless a scan with this order could have made it.
    pub(crate) fn check(&self, order_by: &[String]) -> Result<(), Error> {
        if self.order != checksum(order_by) {
            return Err(Error::invalid(
                "the cursor comes from a scan in another order; ask for that order again",
            ));
        }
        // Other bytes would fall elsewhere among an index's entries than among a sort's.
        let rewritten = self.cast(order_by.iter().map(|_| None))?;
        if rewritten == *self { Ok(()) } else { Err(Error::invalid(MALFORMED)) }
    }

    /// The same row's place when each field of the order is read through its cast, if it has one.
    pub(crate) fn cast(&self, casts: impl Iterator<Item = Option<Cast>>) -> Result<Self, Error> {
        let (mut stored, mut values) = (Reader::new(&self.values), Vec::new());
        for cast in casts {
            let value = Value::decode(&mut stored).map_err(|_| Error::invalid(MALFORMED))?;
            cast.map(|cast| cast.apply(&value)).unwrap_or(value).encode(&mut values);
        }
        Ok(Self { values, ..self.clone() })
    }

    /// Appends its bytes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(VERSION);
        out.extend(self.order.to_le_bytes());
        varint::put_bytes(out, &self.values);
        varint::put_bytes(out, &self.key);
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        if reader.byte()? != VERSION {
            return Err(DecodeError::Invalid("the cursor comes from a newer version of keyfold"));
        }
        let order = u32::from_le_bytes(reader.array()?);
        Ok(Self { order, values: reader.bytes()?.into(), key: reader.bytes()?.into() })
    }
}

fn checksum(order_by: &[String]) -> u32 {
    let mut names = Vec::new();
    order_by.iter().for_each(|name| varint::put_bytes(&mut names, Cast::split(name).0.as_bytes()));
    frame::checksum(&[&names])
}

impl fmt::Display for ScanCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&checked_text::write(|out| self.encode(out)))
    }
}

impl fmt::Debug for ScanCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ScanCursor({self})")
    }
}

impl std::str::FromStr for ScanCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        checked_text::read(text, Self::decode, MALFORMED)
    }
}
