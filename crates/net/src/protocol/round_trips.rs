//! What the fuzzer asks of the protocol's decoders.

use std::fmt::Debug;

use bytes::Bytes;
use keyfold_log::Position;
use keyfold_store::codec::{Decode, Encode, decode_all};
use keyfold_store::sql::ResultHead;
use keyfold_store::{Positions, Request, RoleInfo, TableInfo};
use keyfold_table::{Error, ReplaceSummary, Revision, Row, Rows, Token};

use super::frame::{self, Frame, Inbox};
use super::{Answer, Hello, Message, Welcome, rows};

const LIMIT: usize = 1 << 16;

/// Reads `stream` as frames of every kind. It is for the fuzzer alone.
///
/// # Panics
/// If the frames depend on how the bytes arrive, or anything that decodes does not come back from its encoding.
pub fn check_frames(stream: &[u8]) {
    let mut rest = stream;
    let whole: Vec<_> = std::iter::from_fn(|| frame::take(&mut rest, LIMIT).ok()?).collect();
    whole.iter().copied().for_each(check_frame);

    let (mut inbox, mut expected) = (Inbox::default(), whole.iter());
    for &byte in stream {
        inbox.room()[0] = byte;
        inbox.filled(1);
        let mut unread = inbox.unread();
        match frame::take(&mut unread, LIMIT) {
            Ok(Some(frame)) => assert_eq!(expected.next(), Some(&frame)),
            Ok(None) => {}
            Err(_) => break,
        }
        let left = unread.len();
        inbox.keep_last(left);
    }
    assert_eq!(expected.next(), None);
}

fn check_frame(frame: Frame<'_>) {
    if let Ok(message) = Message::from_frame(frame) {
        let mut bytes = Vec::new();
        message.put(&mut bytes, frame.id);
        let again = frame::take(&mut &bytes[..], usize::MAX).unwrap().unwrap();
        assert_eq!((again.id, Message::from_frame(again)), (frame.id, Ok(message)));
        if let Message::Request { kind, arguments, .. } | Message::ReadAt { kind, arguments, .. } = message
            && let Ok(request) = Request::decode(kind, arguments)
        {
            let encoded = |request: Request<'_>| {
                let mut bytes = Vec::new();
                request.encode(&mut bytes);
                bytes
            };
            let once = encoded(request);
            assert_eq!(encoded(Request::decode(kind, &once).unwrap()), once);
        }
    }
    if let Ok(hello) = Hello::from_frame(frame) {
        assert!(hello.token.len() < frame.body.len());
    }
    if Answer::from_code(frame.kind).is_ok() {
        let checks = [
            round_trip::<Error>,
            round_trip::<Option<Row>>,
            round_trip::<Position>,
            round_trip::<Positions>,
            round_trip::<ReplaceSummary>,
            round_trip::<ResultHead>,
            round_trip::<Revision>,
            round_trip::<TableInfo>,
            round_trip::<Token>,
            round_trip::<Vec<RoleInfo>>,
            round_trip::<Vec<String>>,
            round_trip::<Welcome>,
            check_rows,
        ];
        checks.iter().for_each(|check| check(frame.body));
    }
}

fn round_trip<T: Decode + Encode + PartialEq + Debug>(body: &[u8]) {
    if let Ok(value) = decode_all::<T>(body) {
        let mut bytes = Vec::new();
        value.put(&mut bytes);
        assert_eq!(decode_all(&bytes), Ok(value));
    }
}

fn check_rows(part: &[u8]) {
    let unpack = |part: Vec<u8>| {
        let mut part = Some(Bytes::from(part));
        rows::unpack(move || Ok(part.take())).collect::<Result<Vec<_>, _>>()
    };
    if let Ok(pairs) = unpack(part.into()) {
        let mut packed = Vec::new();
        rows::pack(&mut Rows::from_pairs(pairs.clone()), &mut packed).unwrap();
        assert_eq!(unpack(packed), Ok(pairs));
    }
}
