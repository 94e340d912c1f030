//! The bytes that a client and a server exchange, as docs/protocol.md specifies them. Nothing here does I/O.

pub(crate) mod frame;
mod message;
#[cfg(feature = "fuzzing")]
pub(crate) mod round_trips;
pub(crate) mod rows;

use std::time::Duration;

use keyfold_store::Permission;
use keyfold_store::codec::{Decode, Encode};
use keyfold_table::{Error, ErrorKind, Result};
use keyfold_wire::{DecodeError, Reader};

pub(crate) use message::{Message, Target, put_request};

pub(crate) const VERSION: u64 = 1;
const MAGIC: &[u8] = b"keyfold";

/// The port of an address that names none.
pub const DEFAULT_PORT: u16 = 7171;
/// The longest frame before a client is admitted.
pub(crate) const LONGEST_HELLO: usize = 1 << 10;
/// The longest frame from a server. One change holds a key and two values.
pub(crate) const LONGEST_ANSWER: usize = 2 * keyfold_log::MAX_VALUE_LEN + (1 << 20);
/// Rows and changes go in frames of about this size, unless one is larger.
pub(crate) const PART_LEN: usize = 128 << 10;
/// A server is never silent for longer than this.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(5);

/// The credit that a stream's frame uses. Even an empty one takes room in the client's queue.
pub(crate) fn cost(body_len: usize) -> usize {
    body_len + 64
}

/// The kinds of frame that a server sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Answer {
    Welcome = 0x80,
    Done,
    Failed,
    Opened,
    Part,
    Changes,
    Ready,
    Commit,
    Reset,
    Alive,
    Goodbye,
    Progress,
}

impl Answer {
    #[inline]
    pub(crate) fn from_code(code: u8) -> Result<Self, DecodeError> {
        use Answer::*;
        let kinds =
            [Welcome, Done, Failed, Opened, Part, Changes, Ready, Commit, Reset, Alive, Goodbye, Progress];
        let kind = kinds.get(usize::from(code.wrapping_sub(Welcome as u8)));
        kind.copied().ok_or(DecodeError::Invalid("an answer is of an unknown kind"))
    }

    /// Appends the frame that ends request `id`.
    #[inline]
    pub(crate) fn put_end(out: &mut Vec<u8>, id: u64, outcome: Result<&impl Encode, &Error>) {
        match outcome {
            Ok(result) => frame::put(out, Self::Done as u8, id, |out| result.put(out)),
            Err(error) => frame::put(out, Self::Failed as u8, id, |out| error.put(out)),
        }
    }
}

/// A client's first frame.
pub(crate) struct Hello<'a> {
    pub(crate) token: &'a [u8],
}

impl<'a> Hello<'a> {
    const KIND: u8 = 1;

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        frame::put(out, Self::KIND, 0, |out| {
            out.extend_from_slice(MAGIC);
            VERSION.put(out);
            self.token.put(out);
        });
    }

    pub(crate) fn from_frame(frame: frame::Frame<'a>) -> Result<Self> {
        let body = frame.body.strip_prefix(MAGIC).filter(|_| frame.kind == Self::KIND);
        let mut reader = Reader::new(body.ok_or_else(Self::missing)?);
        match reader.varint()? {
            VERSION => Ok(Self { token: reader.bytes()? }),
            other => Err(Error::new(
                ErrorKind::Unsupported,
                format!("the client speaks version {other} of keyfold's protocol, and the server {VERSION}"),
            )),
        }
    }

    pub(crate) fn missing() -> Error {
        Error::invalid("this port speaks keyfold's own protocol, which starts with a hello")
    }
}

/// What an admitted client may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// It may read, and the server takes no writes.
    ReadOnlyServer,
    /// It may read; writing needs another token.
    Read,
    Write,
}

impl Access {
    #[inline]
    pub(crate) fn check(self, needed: Permission) -> Result<()> {
        let message = match self {
            _ if needed == Permission::Read => return Ok(()),
            Self::Write => return Ok(()),
            Self::Read => "writing needs the server's write token",
            Self::ReadOnlyServer => {
                "this server is read-only: to write through it, its owner must start it as writable"
            }
        };
        Err(Error::new(ErrorKind::Denied, message))
    }
}

/// The answer to a good [`Hello`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Welcome {
    pub(crate) access: Access,
    /// The longest frame that this client may send.
    pub(crate) longest_request: usize,
}

impl Encode for Welcome {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(self.access as u8);
        self.longest_request.put(out);
    }
}

impl Decode for Welcome {
    fn take(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let access =
            [Access::ReadOnlyServer, Access::Read, Access::Write].get(usize::from(reader.byte()?)).copied();
        let access = access.ok_or(DecodeError::Invalid("the access is of an unknown kind"))?;
        Ok(Self { access, longest_request: Decode::take(reader)? })
    }
}
