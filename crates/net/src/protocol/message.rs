//! The frames that a client sends after its hello: the store's requests, and the few that steer the connection.

use keyfold_store::codec::Encode;
use keyfold_store::{Request, RequestKind, Subject};
use keyfold_wire::{DecodeError, Reader};

use super::frame::{self, Frame};

const CREDIT: u8 = 0x02;
const CANCEL: u8 = 0x03;
const STAGE: u8 = 0x04;
const UNSTAGE: u8 = 0x05;
const READ_AT: u8 = 0x2a;
const RELEASE: u8 = 0x2b;

/// Where a request goes: to a table, perhaps as a snapshot has it. One about the store has the table "".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target<'a> {
    pub(crate) table: &'a str,
    pub(crate) snapshot: Option<u64>,
}

impl<'a> From<&'a str> for Target<'a> {
    #[inline]
    fn from(table: &'a str) -> Self {
        Self { table, snapshot: None }
    }
}

/// One frame from a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message<'a> {
    /// Lets the stream with the frame's id send this much more.
    Credit(u64),
    /// Ends the stream or the read with the frame's id.
    Cancel,
    /// Adds rows to an upload, for a later [`Request::Replace`].
    Stage {
        upload: u64,
        offset: u64,
        rows: &'a [u8],
    },
    Unstage {
        upload: u64,
    },
    /// A request to a table as one of the connection's snapshots has it.
    ReadAt {
        snapshot: u64,
        kind: RequestKind,
        table: &'a str,
        arguments: &'a [u8],
    },
    /// Ends a snapshot.
    Release {
        snapshot: u64,
    },
    /// Its arguments may be large, so they are left for the thread that runs it. One about the store has no table.
    Request {
        kind: RequestKind,
        table: &'a str,
        arguments: &'a [u8],
    },
}

impl<'a> Message<'a> {
    /// Appends its frame.
    pub(crate) fn put(&self, out: &mut Vec<u8>, id: u64) {
        match *self {
            Self::Credit(amount) => frame::put(out, CREDIT, id, |out| amount.put(out)),
            Self::Cancel => frame::put(out, CANCEL, id, |_| {}),
            Self::Stage { upload, offset, rows } => frame::put(out, STAGE, id, |out| {
                (upload, offset).put(out);
                out.extend_from_slice(rows);
            }),
            Self::Unstage { upload } => frame::put(out, UNSTAGE, id, |out| upload.put(out)),
            Self::Release { snapshot } => frame::put(out, RELEASE, id, |out| snapshot.put(out)),
            Self::ReadAt { snapshot, kind, table, arguments } => {
                let target = Target { table, snapshot: Some(snapshot) };
                put_head(out, id, kind, target, |out| out.extend_from_slice(arguments));
            }
            Self::Request { kind, table, arguments } => {
                put_head(out, id, kind, table.into(), |out| out.extend_from_slice(arguments));
            }
        }
    }

    #[inline]
    pub(crate) fn from_frame(frame: Frame<'a>) -> Result<Self, DecodeError> {
        let reader = &mut Reader::new(frame.body);
        let message = match frame.kind {
            CREDIT => Self::Credit(reader.varint()?),
            CANCEL => Self::Cancel,
            STAGE => {
                return Ok(Self::Stage {
                    upload: reader.varint()?,
                    offset: reader.varint()?,
                    rows: reader.rest(),
                });
            }
            UNSTAGE => Self::Unstage { upload: reader.varint()? },
            RELEASE => Self::Release { snapshot: reader.varint()? },
            READ_AT => {
                let (snapshot, (kind, table)) = (reader.varint()?, take_head(reader.byte()?, reader)?);
                return Ok(Self::ReadAt { snapshot, kind, table, arguments: reader.rest() });
            }
            code => {
                let (kind, table) = take_head(code, reader)?;
                return Ok(Self::Request { kind, table, arguments: reader.rest() });
            }
        };
        reader.finish().map(|()| message)
    }

    /// The table and key of a get, at less cost than [`from_frame`](Self::from_frame).
    #[inline]
    pub(crate) fn as_get(frame: Frame<'a>) -> Option<(&'a [u8], &'a [u8])> {
        let mut reader = Reader::new(frame.body);
        (frame.kind == RequestKind::Get as u8).then(|| Some((reader.bytes().ok()?, reader.rest())))?
    }
}

/// Appends the frame of `request`.
#[inline]
pub(crate) fn put_request(out: &mut Vec<u8>, id: u64, target: Target<'_>, request: &Request<'_>) {
    put_head(out, id, request.kind(), target, |out| request.encode(out));
}

#[inline]
fn take_head<'a>(code: u8, reader: &mut Reader<'a>) -> Result<(RequestKind, &'a str), DecodeError> {
    let kind =
        RequestKind::from_code(code).ok_or(DecodeError::Invalid("the request is of an unknown kind"))?;
    Ok((kind, if kind.subject() == Subject::Table { reader.text()? } else { "" }))
}

#[inline]
fn put_head(
    out: &mut Vec<u8>,
    id: u64,
    kind: RequestKind,
    Target { table, snapshot }: Target<'_>,
    arguments: impl FnOnce(&mut Vec<u8>),
) {
    frame::put(out, if snapshot.is_some() { READ_AT } else { kind as u8 }, id, |out| {
        if let Some(snapshot) = snapshot {
            snapshot.put(out);
            out.push(kind as u8);
        }
        if kind.subject() == Subject::Table {
            table.as_bytes().put(out);
        }
        arguments(out);
    });
}
