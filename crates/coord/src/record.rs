//! The records of the coordination log, byte for byte as krabka writes them. See docs/formats/roles.md.

use keyfold_log::{FenceToken, Headers, Record};
use keyfold_wire::{DecodeError, Reader};

use crate::Name;

const VERSION: i16 = 0;
const REGISTRATION: i16 = 0;
const LEASE: i16 = 1;
const TERM_HEADER: &str = "keyfold.term";
const INSTANCE_HEADER: &str = "keyfold.instance";

/// What a record is about. Compaction keeps the last record of each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    /// One member's place in a role's roster.
    Registration {
        /// The role.
        role: Name,
        /// The member.
        member: Name,
    },
    /// A role's lease.
    Lease {
        /// The role.
        role: Name,
    },
}

/// What a record says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A member stands for the role.
    Registration(Registration),
    /// A member holds the role.
    Lease(Lease),
}

/// A member's candidacy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    /// Repeats the key's member, which is the one that counts.
    pub member: Name,
    /// Milliseconds since 1970, by the member's clock.
    pub registered_at: i64,
}

/// A member's hold on a role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The holder.
    pub member: Name,
    /// The fence under which it was written.
    pub token: FenceToken,
    /// When it was claimed or last renewed: milliseconds since 1970, by the holder's clock.
    pub granted_at: i64,
    /// When it ends, by the same clock.
    pub deadline: i64,
}

/// What keyfold adds to a record, in headers that other readers ignore.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// On a renewal, the offset of the lease record that began its term.
    pub term: Option<u64>,
    /// Tells apart electors that use one member name.
    pub instance: Option<u64>,
}

/// A decoded record, and where it sits in its partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Of two entries with one key, the higher offset wins.
    pub offset: u64,
    /// What it is about.
    pub key: Key,
    /// `None` is a tombstone.
    pub value: Option<Value>,
    /// keyfold's headers.
    pub stamp: Stamp,
}

impl Key {
    /// The role that the record belongs to.
    pub fn role(&self) -> &Name {
        match self {
            Self::Registration { role, .. } | Self::Lease { role } => role,
        }
    }

    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let (kind, member) = match self {
            Self::Registration { member, .. } => (REGISTRATION, member.as_str()),
            Self::Lease { .. } => (LEASE, ""),
        };
        let mut out = [VERSION.to_be_bytes(), kind.to_be_bytes()].concat();
        put_string(&mut out, self.role().as_str());
        put_string(&mut out, member);
        out
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut reader = past_version(bytes)?;
        let kind = i16::from_be_bytes(reader.array()?);
        let role = name(string(&mut reader)?)?;
        let member = string(&mut reader)?;
        reader.finish()?;
        match kind {
            REGISTRATION => Ok(Self::Registration { role, member: name(member)? }),
            LEASE if member.is_empty() => Ok(Self::Lease { role }),
            LEASE => Err(DecodeError::Invalid("a lease key names a member")),
            _ => Err(DecodeError::Invalid("a role record is of an unknown kind")),
        }
    }
}

impl Value {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = VERSION.to_be_bytes().to_vec();
        match self {
            Self::Registration(registration) => {
                put_string(&mut out, registration.member.as_str());
                out.extend(registration.registered_at.to_be_bytes());
            }
            Self::Lease(lease) => {
                put_string(&mut out, lease.member.as_str());
                out.extend(lease.token.producer_id.to_be_bytes());
                out.extend(lease.token.epoch.to_be_bytes());
                out.extend(lease.granted_at.to_be_bytes());
                out.extend(lease.deadline.to_be_bytes());
            }
        }
        out
    }

    /// Reads what [`encode`](Self::encode) wrote. The bytes do not say their kind; `key` does.
    pub fn decode(key: &Key, bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut reader = past_version(bytes)?;
        let member = name(string(&mut reader)?)?;
        let value = match key {
            Key::Registration { .. } => {
                Self::Registration(Registration { member, registered_at: long(&mut reader)? })
            }
            Key::Lease { .. } => {
                let producer_id = long(&mut reader)?;
                let epoch = i16::from_be_bytes(reader.array()?);
                if producer_id < 0 || epoch < 0 {
                    return Err(DecodeError::Invalid("a lease's token is negative"));
                }
                let token = FenceToken { producer_id, epoch };
                Self::Lease(Lease {
                    member,
                    token,
                    granted_at: long(&mut reader)?,
                    deadline: long(&mut reader)?,
                })
            }
        };
        reader.finish().map(|()| value)
    }
}

impl Stamp {
    /// The packed headers.
    pub fn encode(&self) -> Vec<u8> {
        let mut packed = Vec::new();
        for (header, number) in [(TERM_HEADER, self.term), (INSTANCE_HEADER, self.instance)] {
            if let Some(number) = number {
                Headers::pack(&mut packed, header, &number.to_be_bytes());
            }
        }
        packed
    }

    fn decode(headers: Headers<'_>) -> Self {
        let number = |header| Some(u64::from_be_bytes(headers.get(header)?.try_into().ok()?));
        Self { term: number(TERM_HEADER), instance: number(INSTANCE_HEADER) }
    }
}

impl Entry {
    /// Decodes a record of the coordination log. An empty value is a tombstone here, as it is to krabka.
    pub fn decode(record: &Record<'_>) -> Result<Self, DecodeError> {
        let key = Key::decode(record.key.ok_or(DecodeError::Invalid("a role record has no key"))?)?;
        let bytes = record.value.filter(|bytes| !bytes.is_empty());
        let value = bytes.map(|bytes| Value::decode(&key, bytes)).transpose()?;
        Ok(Self { offset: record.offset, key, value, stamp: Stamp::decode(record.headers) })
    }
}

/// Whether a fence sent the record only to learn whether it still holds. It says nothing, and is not malformed.
pub(crate) fn is_probe(record: &Record<'_>) -> bool {
    record.key == Some(b"") && record.value.is_none()
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as i16).to_be_bytes());
    out.extend(text.as_bytes());
}

fn past_version(bytes: &[u8]) -> Result<Reader<'_>, DecodeError> {
    let mut reader = Reader::new(bytes);
    match i16::from_be_bytes(reader.array()?) {
        VERSION => Ok(reader),
        _ => Err(DecodeError::Invalid("a role record is of an unknown version")),
    }
}

fn string<'a>(reader: &mut Reader<'a>) -> Result<&'a str, DecodeError> {
    let len = usize::try_from(i16::from_be_bytes(reader.array()?))
        .map_err(|_| DecodeError::Invalid("a string's length is negative"))?;
    str::from_utf8(reader.take(len)?).map_err(|_| DecodeError::NotUtf8)
}

fn name(text: &str) -> Result<Name, DecodeError> {
    Name::new(text).map_err(|_| DecodeError::Invalid("a name is empty or longer than 249 bytes"))
}

fn long(reader: &mut Reader<'_>) -> Result<i64, DecodeError> {
    reader.array().map(i64::from_be_bytes)
}
