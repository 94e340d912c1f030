//! What all of a store's handles and writers to one log share.

use std::sync::Arc;

use keyfold_log::{Receipt, Result};

use crate::appender::Appender;
use crate::compaction::{Compactor, Growth};
use crate::folder::Folder;
use crate::root::Root;
use crate::upgrade;

pub(crate) struct OpenLog {
    pub(crate) compactor: Compactor,
    pub(crate) appender: Arc<Appender>,
}

impl OpenLog {
    pub(crate) fn new(root: Root, folder: Folder) -> Self {
        Self { compactor: Compactor::default(), appender: Arc::new(Appender::new(root, folder)) }
    }

    /// Comes before a write takes any lock, since a compaction or an upgrade needs the locks to finish.
    pub(crate) fn prepare(&self) -> Result<()> {
        self.compactor.wait_if_outrun()?;
        upgrade::store_of(&self.appender)
    }

    /// Follows a commit, once its locks are released: wakes followers, and compacts if that is due.
    pub(crate) fn acknowledge(&self, growth: &Growth) -> Receipt {
        let (folder, end) = (&self.appender.folder, growth.after.end);
        folder.announce(end.offset);
        self.compactor.run_if_due(&self.appender, growth);
        Receipt { end: end.position(folder.identity.id) }
    }

    /// False if it is poisoned or dropped, so that opening its name must make another.
    pub(crate) fn is_usable(&self) -> bool {
        self.appender.poison.get().is_none() && self.appender.folder.check_present().is_ok()
    }
}
