//! The secrets that admit clients.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use keyfold_table::{Error, Result};
use subtle::ConstantTimeEq;

const SHORTEST_TOKEN: usize = 16;
const LONGEST_TOKEN: usize = 512;

/// A secret that admits a client: 16 to 512 printable ASCII characters. It is never printed.
#[derive(Clone)]
pub struct AccessToken(Arc<str>);

impl AccessToken {
    /// The token that is the content of a file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let in_file =
            |cause: &dyn fmt::Display| Error::invalid(format!("{}: {cause}", path.as_ref().display()));
        let text = std::fs::read_to_string(&path).map_err(|cause| in_file(&cause))?;
        text.parse().map_err(|cause| in_file(&cause))
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub(crate) fn is(&self, offered: &[u8]) -> bool {
        self.as_bytes().ct_eq(offered).into()
    }
}

/// White space around the token is ignored.
impl FromStr for AccessToken {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if (SHORTEST_TOKEN..=LONGEST_TOKEN).contains(&text.len())
            && text.bytes().all(|b| b.is_ascii_graphic())
        {
            return Ok(Self(text.into()));
        }
        Err(Error::invalid(format!(
            "a token is {SHORTEST_TOKEN} to {LONGEST_TOKEN} printable ASCII characters with no spaces: \
             make one with `openssl rand -hex 32`"
        )))
    }
}

impl fmt::Debug for AccessToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AccessToken(..)")
    }
}
