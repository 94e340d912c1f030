//! News that no call is waiting for.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// Is told, in words for a person, of such things as a lost connection. The default tells nobody.
#[derive(Clone, Default)]
pub struct NoticeHook(Option<Arc<Listener>>);

type Listener = dyn Fn(&str) + Send + Sync;

impl NoticeHook {
    /// A hook that calls `listener`, which should not block.
    pub fn new(listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    /// A listener may panic, as `eprintln!` does on a closed pipe. That must not stop the commit or upkeep that tells it.
    pub(crate) fn tell(&self, notice: impl fmt::Display) {
        if let Some(listener) = &self.0 {
            let _ = catch_unwind(AssertUnwindSafe(|| listener(&notice.to_string())));
        }
    }
}

impl fmt::Debug for NoticeHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("NoticeHook")
    }
}
