//! The frames that a client sends after its hello: the store's requests, and the few that steer the connection.

use keyfold_store::codec::Encode;
use keyfold_store::{Request, RequestKind, Subject};
use keyfold_wire::{DecodeError, Reader};

use super::frame::{self, Frame};

const CREDIT: u8 = 0x02;
const CANCEL: u8 = 0x03;
const STAGE: u8 = 0x04;
const UNSTAGE: u8 = 0x05;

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
            Self::Request { kind, table, arguments } => {
                put_head(out, id, kind, table, |out| out.extend_from_slice(arguments));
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
            code => {
                let unknown = DecodeError::Invalid("the request is of an unknown kind");
                let kind = RequestKind::from_code(code).ok_or(unknown)?;
                let table = if kind.subject() == Subject::Table { reader.text()? } else { "" };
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
pub(crate) fn put_request(out: &mut Vec<u8>, id: u64, table: &str, request: &Request<'_>) {
    put_head(out, id, request.kind(), table, |out| request.encode(out));
}

#[inline]
fn put_head(
    out: &mut Vec<u8>,
    id: u64,
    kind: RequestKind,
    table: &str,
    arguments: impl FnOnce(&mut Vec<u8>),
) {
    frame::put(out, kind as u8, id, |out| {
        if kind.subject() == Subject::Table {
            table.as_bytes().put(out);
        }
        arguments(out);
    });
}
