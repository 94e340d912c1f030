//! Telling a path from a URL.

use std::path::Path;

use crate::{Error, Result};

/// Refuses a URL such as `s3://bucket/x`, or `host:/x`, which the system would take for a folder called `s3:` or
/// `host:`. `what` is the path's purpose, such as "a backup".
pub fn check_local_path(what: &str, path: &Path) -> Result<()> {
    let bytes = path.as_os_str().as_encoded_bytes();
    match bytes.iter().position(|&byte| byte == b'/') {
        // The path is not repeated, since a URL may hold a secret.
        Some(slash) if bytes[..slash].ends_with(b":") => Err(Error::Invalid(format!(
            "{what} must be a path on this machine, not a URL; if that is its name, put ./ before it"
        ))),
        _ => Ok(()),
    }
}
