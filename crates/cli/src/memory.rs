//! The `--memory` of the commands that set the whole budget.

use bytesize::ByteSize;
use keyfold::Budget;

pub(crate) fn budget(text: &str) -> Result<Budget, String> {
    const LEAST: ByteSize = ByteSize::mib(16);
    match text.parse::<ByteSize>()? {
        size if size < LEAST => Err(format!("keyfold needs at least {LEAST}; give a unit, as in 512MiB")),
        size => Ok(Budget::new(size.as_u64().try_into().unwrap_or(usize::MAX))),
    }
}
