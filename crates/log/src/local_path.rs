//! Local paths: telling one from a URL or a remote, and the names of drafts.

use std::path::Path;

use crate::{Error, Result};

/// Ends the name of a file that is not yet in its place. One that no writer holds is left from a crash.
pub const DRAFT_SUFFIX: &str = ".draft";

/// The folder that holds `path`, which is `.` for a bare name.
pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Refuses a URL such as `s3://bucket/x`, which the system would take for a folder called `s3:`, and a remote such as
/// `me@host:x` unless a folder has that name. `what` is the path's purpose, such as "a backup".
pub fn check_local_path(what: &str, path: &Path) -> Result<()> {
    let text = path.to_string_lossy();
    let is_url = text.split_once('/').is_some_and(|(first, _)| first.ends_with(':'));
    if is_url || is_remote(&text) && !path.exists() {
        // The path is not repeated, since a URL may hold a secret.
        return Err(Error::Invalid(format!(
            "{what} must be a path on this machine, not a URL or HOST:PATH; if that is its name, put ./ before it"
        )));
    }
    Ok(())
}

/// scp's rule, a colon before any slash, but for the one in a time of day.
fn is_remote(path: &str) -> bool {
    path.split_once(':').is_some_and(|(host, rest)| {
        let is_time = host.ends_with(|last: char| last.is_ascii_digit())
            && rest.bytes().take_while(u8::is_ascii_digit).count() == 2;
        !host.contains('/') && !is_time
    })
}
