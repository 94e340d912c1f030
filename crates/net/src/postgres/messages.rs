//! The server's messages that take more than a line to make.

use keyfold_postgres::{PgError, SqlType, is_binary, oid_of, size_of_type};
use pgwire::messages::data::{FieldDescription, RowDescription};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};

/// Clients take no longer message of these kinds.
const LONGEST_TEXT: usize = 8 << 10;

fn fields(severity: &str, code: &str, message: &str) -> Vec<(u8, String)> {
    // A zero would end the field, and what follows would be read as others.
    let message = message[..message.floor_char_boundary(LONGEST_TEXT)].replace('\0', "\u{fffd}");
    vec![(b'S', severity.into()), (b'V', severity.into()), (b'C', code.into()), (b'M', message)]
}

pub(super) fn error(severity: &str, error: &PgError) -> ErrorResponse {
    let mut fields = fields(severity, error.code, &error.message);
    fields.extend(error.position.map(|position| (b'P', position.to_string())));
    ErrorResponse::new(fields)
}

pub(super) fn notice(message: &str) -> NoticeResponse {
    NoticeResponse::new(fields("NOTICE", "00000", message))
}

pub(super) fn warning(message: &str) -> NoticeResponse {
    NoticeResponse::new(fields("WARNING", "01000", message))
}

pub(super) fn row_description(columns: &[(String, SqlType)], formats: &[i16]) -> RowDescription {
    let field = |(place, (name, ty)): (usize, &(String, SqlType))| {
        let (name, format) = (name.replace('\0', "\u{fffd}"), is_binary(formats, place).into());
        FieldDescription::new(name, 0, 0, oid_of(*ty), size_of_type(*ty), -1, format)
    };
    RowDescription::new(columns.iter().enumerate().map(field).collect())
}

/// The bytes of the message that `bytes` start with, once its header is there.
#[inline]
pub(super) fn message_len(bytes: &[u8]) -> Option<usize> {
    Some(1 + u32::from_be_bytes(*bytes.get(1..)?.first_chunk()?) as usize)
}
