//! The key of a record.

use crate::Problem;
use crate::record::MAX_KEY_LEN;

/// Appends part `index` of a key of `parts`. One part is taken as it is. Several are joined by `/`, with
/// `%` and `/` escaped.
#[inline]
pub fn push_part(key: &mut Vec<u8>, part: &[u8], index: usize, parts: usize) {
    if index > 0 {
        key.push(b'/');
    }
    if parts == 1 || !part.iter().fold(false, |any, &byte| any | (byte == b'%') | (byte == b'/')) {
        return key.extend_from_slice(part);
    }
    for &byte in part {
        match byte {
            b'%' => key.extend_from_slice(b"%25"),
            b'/' => key.extend_from_slice(b"%2F"),
            _ => key.push(byte),
        }
    }
}

/// Refuses a key of `parts` that is too long, or whose parts are all blank.
#[inline]
pub fn check_key(key: &[u8], parts: usize) -> Result<(), Problem> {
    if key.len() > MAX_KEY_LEN {
        Err(Problem::KeyTooLong(key.len()))
    } else if parts > 0 && key.iter().all(|&byte| byte == b' ' || (byte == b'/' && parts > 1)) {
        Err(Problem::EmptyKey)
    } else {
        Ok(())
    }
}
