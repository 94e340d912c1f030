//! A result's row as a Rust value.

use keyfold_rows::parse::each_member;
use keyfold_table::{Error, Result};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, Error as _, SeqAccess, Visitor};
use smallvec::SmallVec;

type Decoded<T> = serde_json::Result<T>;
type Cells<'de> = SmallVec<[&'de [u8]; 8]>;

/// The `T` that a row stands for, as [`QueryRows::typed`](super::QueryRows::typed) reads it.
pub fn decode_row<T: DeserializeOwned>(row: &[u8]) -> Result<T> {
    T::deserialize(RowDecoder(row))
        .map_err(|cause| Error::invalid(format!("a row is not a {}: {cause}", std::any::type_name::<T>())))
}

#[derive(Clone, Copy)]
struct RowDecoder<'de>(&'de [u8]);

fn json(text: &[u8]) -> serde_json::Deserializer<serde_json::de::SliceRead<'_>> {
    serde_json::Deserializer::from_slice(text)
}

impl<'de> RowDecoder<'de> {
    fn cells(self) -> Decoded<Cells<'de>> {
        let mut cells = Cells::new();
        each_member(self.0, |_, cell| cells.push(cell.as_bytes()))
            .map_err(|_| serde_json::Error::custom("it is nested too deeply"))?;
        Ok(cells)
    }

    fn exactly(self, count: usize) -> Decoded<Cells<'de>> {
        match self.cells()? {
            cells if cells.len() == count => Ok(cells),
            cells => {
                Err(serde_json::Error::custom(format_args!("it has {} columns, not {count}", cells.len())))
            }
        }
    }
}

macro_rules! from_only_column {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Decoded<V::Value> {
            json(self.exactly(1)?[0]).$method($($argument,)* visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for RowDecoder<'de> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        json(self.0).deserialize_any(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        visitor.visit_seq(ByPlace(self.cells()?.into_iter()))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Decoded<V::Value> {
        visitor.visit_seq(ByPlace(self.exactly(len)?.into_iter()))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, len: usize, visitor: V) -> Decoded<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        if self.cells()?[..] == [b"null"] { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Decoded<V::Value> {
        // That is how serde_json's `RawValue` asks for text.
        match name.starts_with('$') {
            true => json(self.0).deserialize_newtype_struct(name, visitor),
            false => visitor.visit_newtype_struct(self),
        }
    }

    from_only_column! {
        deserialize_bool() deserialize_char() deserialize_str() deserialize_string() deserialize_bytes()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_byte_buf() deserialize_unit() deserialize_identifier()
        deserialize_unit_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    serde::forward_to_deserialize_any!(map struct ignored_any);
}

struct ByPlace<'de>(smallvec::IntoIter<[&'de [u8]; 8]>);

impl<'de> SeqAccess<'de> for ByPlace<'de> {
    type Error = serde_json::Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Decoded<Option<T::Value>> {
        self.0.next().map(|cell| seed.deserialize(&mut json(cell))).transpose()
    }
}
