//! The fields that a block keeps in columns: a tree, since objects nest.
//!
//! ```text
//! [varint: rows] [varint: fields], and for each, parents first:
//! [varint: parent] [varint: length] [name] [flags: u8] [bounds: u8, and what that calls for]
//! ```
//!
//! Field 0 is the row itself. A member that is too rare for a column stays as text, in the *rest* of its row.

use keyfold_wire::{DecodeError, Number, Reader, Value, varint};

use crate::BLOCK_ROWS;
use crate::parts::{MALFORMED, at_most};

pub(crate) const MOST_FIELDS: usize = 1024;
pub(crate) const ROOT: usize = 0;

/// A field's flags.
pub(crate) mod flag {
    /// Where it is an object, its members are stored in its place.
    pub(crate) const HAS_CHILDREN: u8 = 1;
    /// Some of those are in their rows' rest.
    pub(crate) const HAS_REST: u8 = 2;
    /// Some of those have a dot in their name.
    pub(crate) const HAS_DOTTED_REST: u8 = 4;
    /// It has no children, and is an object in some row.
    pub(crate) const HAS_OBJECTS: u8 = 8;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Field<'a> {
    pub(crate) parent: usize,
    pub(crate) name: &'a [u8],
    pub(crate) flags: u8,
    pub(crate) bounds: Bounds<'a>,
}

/// The least and the greatest value of a field that has only one type, apart from null.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Bounds<'a> {
    #[default]
    Unknown,
    Numbers([i64; 2], u8),
    Texts([&'a [u8]; 2]),
}

impl<'a> Bounds<'a> {
    pub(crate) fn values(self) -> Option<[Value<'a>; 2]> {
        match self {
            Self::Unknown => None,
            Self::Numbers(ends, scale) => {
                Some(ends.map(|end| Number::from_scaled(end.into(), scale.into()).into()))
            }
            Self::Texts([least, most]) => {
                Some([str::from_utf8(least).ok()?.into(), str::from_utf8(most).ok()?.into()])
            }
        }
    }
}

/// Where a block has the values of a name, which may have dots.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Location {
    /// The field that it means, in rows that the flags below do not cover.
    pub(crate) field: Option<usize>,
    /// Rows that have a rest must be rebuilt and searched.
    pub(crate) in_rest: bool,
    /// All rows must be.
    pub(crate) anywhere: bool,
}

impl Location {
    /// Whether its columns alone may not tell the value.
    pub(crate) fn needs_rows(self) -> bool {
        self.in_rest || self.anywhere
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Schema<'a> {
    pub(crate) rows: usize,
    pub(crate) fields: Vec<Field<'a>>,
}

impl<'a> Schema<'a> {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        varint::put(out, self.rows as u64);
        varint::put(out, self.fields.len() as u64);
        for field in &self.fields {
            varint::put(out, field.parent as u64);
            varint::put_bytes(out, field.name);
            out.push(field.flags);
            match field.bounds {
                Bounds::Unknown => out.push(0),
                Bounds::Numbers(ends, scale) => {
                    out.extend([1, scale]);
                    ends.into_iter().for_each(|end| varint::put_signed(out, end));
                }
                Bounds::Texts(ends) => {
                    out.push(2);
                    ends.into_iter().for_each(|end| varint::put_bytes(out, end));
                }
            }
        }
    }

    pub(crate) fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let (rows, count) = (at_most(reader, BLOCK_ROWS)?, at_most(reader, MOST_FIELDS)?);
        let mut fields = Vec::with_capacity(count);
        for number in 0..count {
            let (parent, name, flags) =
                (at_most(reader, number.saturating_sub(1))?, reader.bytes()?, reader.byte()?);
            let bounds = match reader.byte()? {
                0 => Bounds::Unknown,
                1 => {
                    let scale = at_most(reader, 18)? as u8;
                    Bounds::Numbers([reader.signed_varint()?, reader.signed_varint()?], scale)
                }
                2 => Bounds::Texts([reader.bytes()?, reader.bytes()?]),
                _ => return Err(MALFORMED),
            };
            fields.push(Field { parent, name, flags, bounds });
        }
        if rows == 0 || count == 0 { Err(MALFORMED) } else { Ok(Self { rows, fields }) }
    }

    pub(crate) fn locate(&self, name: &str) -> Location {
        let mut location = Location::default();
        self.follow(ROOT, name.as_bytes(), &mut location);
        location
    }

    /// Tries each way to read the dots of `path`, inside `object`. If several lead somewhere, the row decides.
    fn follow(&self, object: usize, path: &[u8], location: &mut Location) {
        let mut has_first_name = false;
        let children = self.fields.iter().enumerate().skip(object + 1).filter(|(_, it)| it.parent == object);
        for (number, child) in children {
            match path.strip_prefix(child.name) {
                Some([]) => {
                    location.anywhere |=
                        location.field.replace(number).is_some() || child.flags & flag::HAS_CHILDREN != 0;
                }
                Some([b'.', rest @ ..]) => {
                    location.anywhere |= child.flags & flag::HAS_OBJECTS != 0;
                    self.follow(number, rest, location);
                }
                _ => continue,
            }
            has_first_name |= !child.name.contains(&b'.');
        }
        let flags = self.fields[object].flags;
        location.in_rest |= (flags & flag::HAS_REST != 0 && !has_first_name)
            || (flags & flag::HAS_DOTTED_REST != 0 && path.contains(&b'.'));
    }
}
