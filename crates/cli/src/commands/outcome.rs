//! What every command returns.

use std::process::ExitCode;

/// A command's exit status, or an error.
pub(crate) type Outcome = anyhow::Result<ExitCode>;
