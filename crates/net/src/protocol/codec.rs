//! The encoding of each type that a frame carries. Types that have their own encoding keep it.

use std::time::Duration;

use bytes::Bytes;
use keyfold_coord::RoleInfo;
use keyfold_log::{Position, Settings};
use keyfold_rows::Filter;
use keyfold_store::TableInfo;
use keyfold_table::{
    Condition, Error, ErrorKind, ReplaceOptions, ReplaceSummary, Row, Scan, Token, WatchOptions,
};
use keyfold_view::Query;
use keyfold_wire::{DecodeError, Reader, varint};

use super::Welcome;
use crate::access::Access;

type Result<T> = std::result::Result<T, DecodeError>;

/// Something that can be sent.
pub(crate) trait Encode {
    fn put(&self, out: &mut Vec<u8>);
}

/// Something that can be received.
pub(crate) trait Decode: Sized {
    fn take(reader: &mut Reader<'_>) -> Result<Self>;
}

/// Reads a `T` that is the whole of `bytes`.
#[inline]
pub(crate) fn decode_all<T: Decode>(bytes: &[u8]) -> Result<T> {
    let mut reader = Reader::new(bytes);
    let value = T::take(&mut reader)?;
    reader.finish().map(|()| value)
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

/// A struct is its fields in the order given.
macro_rules! fields {
    ($($type:ident { $($field:ident),* })*) => {$(
        codec!(
            $type,
            |value, out| { $(value.$field.put(out);)* },
            |reader| Ok(Self { $($field: Decode::take(reader)?),* })
        );
    )*};
}

macro_rules! own_encoding {
    ($($type:ty),*) => {$(codec!($type, |value, out| value.encode(out), |reader| Self::decode(reader));)*};
}

own_encoding!(Position, Query, RoleInfo, Token);
codec!(Filter, |filter, out| filter.encode_as_written(out), |reader| Self::decode(reader));

fields! {
    Condition { key, version }
    ReplaceOptions { dry_run, allow_mass_removal }
    ReplaceSummary { added, changed, removed, unchanged }
    Scan { filter, from, to, reverse, limit }
    Settings { partitions, replicas, keep_history, ttl }
    TableInfo { rows, bytes, position, keyless_records, settings }
    WatchOptions { filter, changes_only, keys_only, resume, queue_limit }
    Welcome { access, longest_request }
}

codec!((), |_nothing, _out| {}, |_reader| Ok(()));
codec!(u32, |number, out| varint::put(out, u64::from(*number)), |reader| reader.varint_as());
codec!(u64, |number, out| varint::put(out, *number), |reader| reader.varint());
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
codec!(Access, |access, out| out.push(*access as u8), |reader| {
    let access = [Self::ReadOnlyServer, Self::Read, Self::Write].get(usize::from(reader.byte()?)).copied();
    access.ok_or(DecodeError::Invalid("the access is of an unknown kind"))
});
codec!(Error, |error, out| (u32::from(error.kind() as u8), error.to_string()).put(out), |reader| {
    Ok(Self::new(ErrorKind::from_code(reader.byte()?).unwrap_or(ErrorKind::Invalid), reader.text()?))
});

impl Encode for &[u8] {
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
