//! The bytes of requests and responses, as docs/protocol.md gives them. Types that have their own encoding keep it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use keyfold_coord::RoleInfo;
use keyfold_log::{Batch, MAX_LOGS_IN_SET, Position, Settings};
use keyfold_rows::Filter;
use keyfold_table::{
    Condition, Error, ErrorKind, MAX_INDEX_FIELDS, Part, Reads, ReplaceOptions, ReplaceSummary, Row, Scan,
    ScanCondition, ScanCursor, Token, WatchOptions,
};
use keyfold_view::{OrderTerm, Query};
use keyfold_wire::{DecodeError, Reader, varint};

use crate::Commit;
use crate::info::TableInfo;

type Result<T> = std::result::Result<T, DecodeError>;

/// Something that can be sent.
pub trait Encode {
    /// Appends its bytes.
    fn put(&self, out: &mut Vec<u8>);
}

/// Something that can be received.
pub trait Decode: Sized {
    /// Reads one, and leaves what follows it.
    fn take(reader: &mut Reader<'_>) -> Result<Self>;
}

/// Reads a `T` that is the whole of `bytes`.
#[inline]
pub fn decode_all<T: Decode>(bytes: &[u8]) -> Result<T> {
    let mut reader = Reader::new(bytes);
    let value = T::take(&mut reader)?;
    reader.finish().map(|()| value)
}

/// The argument of [`Request::GetMany`](crate::Request::GetMany).
pub fn pack_keys(keys: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(keys.iter().map(|key| key.as_ref().len() + 1).sum());
    keys.iter().for_each(|key| key.as_ref().put(&mut packed));
    packed
}

/// Reads the names that start the arguments of a request about [several tables](crate::Subject::Tables).
pub fn take_table_names<'a>(reader: &mut Reader<'a>) -> Result<Vec<&'a str>> {
    let count = reader.count()?;
    if count > MAX_LOGS_IN_SET {
        return Err(DecodeError::Invalid("a request names more than 64 tables"));
    }
    let names: Vec<_> = (0..count).map(|_| reader.text()).collect::<Result<_>>()?;
    match names.is_sorted_by(|earlier, later| earlier < later) {
        true => Ok(names),
        false => Err(DecodeError::Invalid("the names of the tables do not rise")),
    }
}

/// An argument of a request. The last may borrow the rest of the bytes.
pub(crate) trait Argument<'a>: Sized {
    fn put_argument(&self, out: &mut Vec<u8>);
    fn take_argument(reader: &mut Reader<'a>) -> Result<Self>;
}

impl<T: Encode + Decode> Argument<'_> for T {
    #[inline]
    fn put_argument(&self, out: &mut Vec<u8>) {
        self.put(out);
    }

    fn take_argument(reader: &mut Reader<'_>) -> Result<Self> {
        T::take(reader)
    }
}

impl<'a> Argument<'a> for &'a [u8] {
    #[inline]
    fn put_argument(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    fn take_argument(reader: &mut Reader<'a>) -> Result<Self> {
        reader.take(reader.rest().len())
    }
}

macro_rules! codec {
    ($type:ty, |$value:ident, $out:ident| $put:expr, |$reader:ident| $take:expr) => {
        impl Encode for $type {
            #[inline]
            fn put(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $put;
            }
        }

        impl Decode for $type {
            #[inline]
            fn take($reader: &mut Reader<'_>) -> Result<Self> {
                $take
            }
        }
    };
}

/// A struct is its fields in the order given. One after a semicolon is not sent.
macro_rules! fields {
    ($($type:ident { $($field:ident),* $(; $unsent:ident)? })*) => {$(
        codec!(
            $type,
            |value, out| { $(value.$field.put(out);)* },
            |reader| Ok(Self { $($field: Decode::take(reader)?),* $(, $unsent: Ok(Default::default()))? })
        );
    )*};
}

macro_rules! own_encoding {
    ($($type:ty),*) => {$(codec!($type, |value, out| value.encode(out), |reader| Self::decode(reader));)*};
}

own_encoding!(Position, Query, RoleInfo, ScanCursor, Token);
codec!(Filter, |filter, out| filter.encode_as_written(out), |reader| Self::decode(reader));

fields! {
    Condition { key, version }
    OrderTerm { column, descending, nulls_first }
    Reads { position, rows, scans }
    ScanCondition { scan, digest }
    ReplaceOptions { dry_run, allow_mass_removal }
    ReplaceSummary { added, changed, removed, unchanged }
    Settings { partitions, replicas, keep_history, ttl }
    // The definition has a request of its own.
    TableInfo { rows, bytes, position, keyless_records, settings; definition }
    WatchOptions { filter, changes_only, keys_only, resume, queue_limit }
}

codec!((), |_nothing, _out| {}, |_reader| Ok(()));
codec!(u32, |number, out| varint::put(out, u64::from(*number)), |reader| reader.varint_as());
codec!(u64, |number, out| varint::put(out, *number), |reader| reader.varint());
codec!(u128, |number, out| out.extend_from_slice(&number.to_le_bytes()), |reader| reader
    .array()
    .map(Self::from_le_bytes));
codec!(usize, |number, out| varint::put(out, *number as u64), |reader| reader.varint_as());
codec!(Vec<u8>, |bytes, out| varint::put_bytes(out, bytes), |reader| reader.bytes().map(Vec::from));
codec!(Bytes, |bytes, out| varint::put_bytes(out, bytes), |reader| reader
    .bytes()
    .map(Bytes::copy_from_slice));
codec!(String, |text, out| varint::put_bytes(out, text.as_bytes()), |reader| reader.text().map(String::from));
codec!(Duration, |span, out| varint::put(out, span.as_millis().try_into().unwrap_or(u64::MAX)), |reader| {
    reader.varint().map(Duration::from_millis)
});
codec!(bool, |flag, out| out.push(u8::from(*flag)), |reader| match reader.byte()? {
    flag @ (0 | 1) => Ok(flag == 1),
    _ => Err(DecodeError::Invalid("a flag is neither 0 nor 1")),
});
codec!(Cow<'_, [Condition]>, |conditions, out| conditions[..].put(out), |reader| Ok(
    Vec::take(reader)?.into()
));
codec!(Cow<'_, Batch>, |batch, out| out.extend_from_slice(batch.as_bytes()), |reader| {
    let mut batch = Batch::new();
    batch.extend_from_bytes(<&[u8]>::take_argument(reader)?).map(|()| Cow::Owned(batch))
});
codec!(Cow<'_, Commit>, |commit, out| commit.parts.put(out), |reader| Ok(Cow::Owned(Commit {
    parts: Decode::take(reader)?
})));
codec!(
    Part,
    |part, out| {
        part.reads.put(out);
        part.batch.as_bytes().put(out)
    },
    |reader| {
        let mut part = Self { reads: Reads::take(reader)?, batch: Batch::new() };
        part.batch.extend_from_bytes(reader.bytes()?).map(|()| part)
    }
);
codec!(Error, |error, out| (u32::from(error.kind() as u8), error.to_string()).put(out), |reader| {
    Ok(Self::new(ErrorKind::from_code(reader.byte()?).unwrap_or(ErrorKind::Invalid), reader.text()?))
});

/// The flags of a scan. Without the second, its bytes are those that the first servers read.
const REVERSE: u8 = 1;
const ORDERED: u8 = 2;
const UNCHECKED: u8 = 4;

impl Encode for Scan {
    fn put(&self, out: &mut Vec<u8>) {
        let Self { filter, from, to, reverse, limit, order_by, after, unchecked_fields } = self;
        let unchecked = Some(unchecked_fields.names()).filter(|names| !names.is_empty());
        let is_ordered = !order_by.is_empty() || after.is_some();
        filter.put(out);
        from.put(out);
        to.put(out);
        out.push(
            (u8::from(*reverse) * REVERSE)
                | (u8::from(is_ordered) * ORDERED)
                | unchecked.map_or(0, |_| UNCHECKED),
        );
        limit.put(out);
        if is_ordered {
            order_by.put(out);
            after.put(out);
        }
        unchecked.inspect(|names| names.put(out));
    }
}

impl Decode for Scan {
    fn take(reader: &mut Reader<'_>) -> Result<Self> {
        let (filter, from, to) = (Decode::take(reader)?, Decode::take(reader)?, Decode::take(reader)?);
        let (flags, limit) = (reader.byte()?, Decode::take(reader)?);
        let mut scan = Self { from, to, reverse: flags & REVERSE != 0, limit, filter, ..Self::all() };
        if flags & !(REVERSE | ORDERED | UNCHECKED) != 0 {
            return Err(DecodeError::Invalid("a scan has a flag that is not known"));
        }
        if flags & ORDERED != 0 {
            (scan.order_by, scan.after) = (take_order(reader)?, Decode::take(reader)?);
        }
        if flags & UNCHECKED != 0 {
            scan.unchecked_fields = take_order(reader)?.into();
        }
        Ok(scan)
    }
}

/// A name takes far more memory than its bytes, so their count is checked first.
fn take_order(reader: &mut Reader<'_>) -> Result<Vec<String>> {
    let count = Some(reader.count()?).filter(|&count| count <= MAX_INDEX_FIELDS);
    let count = count.ok_or(DecodeError::Invalid("an order has at most 16 fields"))?;
    (0..count).map(|_| String::take(reader)).collect()
}

impl Encode for &[u8] {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        varint::put_bytes(out, self);
    }
}

impl Encode for Cow<'_, [u8]> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        varint::put_bytes(out, self);
    }
}

impl<A: Encode, B: Encode> Encode for (A, B) {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }
}

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }
}

impl<T: Decode> Decode for Option<T> {
    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self> {
        bool::take(reader)?.then(|| T::take(reader)).transpose()
    }
}

impl<T: Encode> Encode for [T] {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        self.iter().for_each(|item| item.put(out));
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self[..].put(out);
    }
}

impl<T: Decode> Decode for Vec<T> {
    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self> {
        // Most lists are empty, and collecting one costs several times this loop.
        let mut items = Vec::new();
        for _ in 0..reader.count()? {
            items.push(T::take(reader)?);
        }
        Ok(items)
    }
}

/// Something for each of several tables. All the names come first, so that a server can guard them at little cost.
impl<T: Encode> Encode for BTreeMap<String, T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        self.keys().for_each(|name| name.put(out));
        self.values().for_each(|item| item.put(out));
    }
}

impl<T: Decode> Decode for BTreeMap<String, T> {
    fn take(reader: &mut Reader<'_>) -> Result<Self> {
        take_table_names(reader)?.into_iter().map(|name| Ok((name.into(), T::take(reader)?))).collect()
    }
}

impl<V: Encode> Encode for Row<V> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        self.value.put(out);
        self.version.put(out);
        varint::put_signed(out, self.timestamp);
    }
}

impl<V: Decode> Decode for Row<V> {
    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(Self { value: V::take(reader)?, version: reader.varint()?, timestamp: reader.signed_varint()? })
    }
}
