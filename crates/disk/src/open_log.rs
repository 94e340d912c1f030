//! What all of a store's handles and writers to one log share.

use std::sync::Arc;

use crate::appender::Appender;
use crate::compaction::Compactor;
use crate::folder::Folder;
use crate::root::Root;

pub(crate) struct OpenLog {
    pub(crate) compactor: Compactor,
    pub(crate) appender: Arc<Appender>,
}

impl OpenLog {
    pub(crate) fn new(root: Root, folder: Folder) -> Self {
        Self { compactor: Compactor::default(), appender: Arc::new(Appender::new(root, folder)) }
    }

    /// False if it is poisoned or dropped, so that opening its name must make another.
    pub(crate) fn is_usable(&self) -> bool {
        self.appender.poison.get().is_none() && self.appender.folder.check_present().is_ok()
    }
}
