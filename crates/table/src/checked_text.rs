//! The text of tokens and cursors: their bytes and a checksum, in URL-safe base64.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use keyfold_wire::{DecodeError, Reader, frame};

use crate::{Error, Result};

pub(crate) fn write(encode: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut bytes = Vec::with_capacity(64);
    encode(&mut bytes);
    bytes.extend(frame::checksum(&[&bytes]).to_le_bytes());
    URL_SAFE_NO_PAD.encode(bytes)
}

/// Mistyped text must not pass for another place, or rows would be skipped. It fails with `refusal`.
pub(crate) fn read<T>(
    text: &str,
    decode: fn(&mut Reader<'_>) -> Result<T, DecodeError>,
    refusal: &str,
) -> Result<T> {
    let bytes = URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
    let checked =
        bytes.split_last_chunk().filter(|(body, sum)| frame::checksum(&[body]).to_le_bytes() == **sum);
    let mut reader = Reader::new(checked.ok_or_else(|| Error::invalid(refusal))?.0);
    let value = decode(&mut reader)?;
    reader.finish()?;
    Ok(value)
}
