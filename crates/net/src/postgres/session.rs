//! A connection's transaction and settings, and the store's session that holds its writes.

use std::sync::Arc;

use keyfold_postgres::Settings;
use keyfold_store::sql::LocalSession;
use keyfold_table::Result;

use crate::protocol::Access;
use crate::server::cursors::{Cursor, IdleClock};
use crate::server::sql::transaction_taken_back;
use crate::server::state::ServerState;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Idle,
    /// Statements that are sent together are one transaction, though no BEGIN has come.
    Implicit,
    Open,
    /// A statement has failed, and the client has yet to roll back.
    Failed,
}

enum Held {
    Nothing,
    /// It has no transaction.
    Idle(Box<LocalSession>),
    /// It has one, which the server may take back.
    Kept(Cursor),
}

pub(super) struct Session {
    pub(super) server: Arc<ServerState>,
    pub(super) settings: Arc<Settings>,
    /// What a rollback goes back to, if the transaction has changed them.
    settings_before: Option<Arc<Settings>>,
    pub(super) status: Status,
    /// The number of the last savepoint that the transaction made, or 0.
    pub(super) last_savepoint: u64,
    /// When its transaction was last used.
    pub(super) idle: IdleClock,
    access: Access,
    held: Held,
}

impl Session {
    pub(super) fn new(server: Arc<ServerState>, access: Access, settings: Settings) -> Self {
        let (settings, idle) = (settings.into(), IdleClock::start());
        Self {
            server,
            settings,
            settings_before: None,
            last_savepoint: 0,
            status: Status::Idle,
            idle,
            access,
            held: Held::Nothing,
        }
    }

    pub(super) fn in_transaction(&self) -> bool {
        self.status != Status::Idle
    }

    /// The store's session, to be [put back](Self::put_back).
    pub(super) fn take(&mut self) -> Result<Box<LocalSession>> {
        match std::mem::replace(&mut self.held, Held::Nothing) {
            Held::Idle(local) => Ok(local),
            Held::Kept(cursor) => cursor.take_transaction().ok_or_else(transaction_taken_back),
            Held::Nothing => {
                let mut local = self.server.sql_session(self.access);
                local.infer_types();
                Ok(local.into())
            }
        }
    }

    pub(super) fn put_back(&mut self, local: Box<LocalSession>) {
        self.held = match local.transaction_age() {
            Some(_) => Held::Kept(self.server.keep_transaction(local, self.idle.clone())),
            None => Held::Idle(local),
        };
    }

    /// Runs `work`, which does not block, on the store's session.
    pub(super) fn with<T>(&mut self, work: impl FnOnce(&mut LocalSession) -> Result<T>) -> Result<T> {
        let mut local = self.take()?;
        let outcome = work(&mut local);
        self.put_back(local);
        outcome
    }

    pub(super) fn change_settings(&mut self) -> &mut Settings {
        self.settings_before.get_or_insert_with(|| Arc::clone(&self.settings));
        Arc::make_mut(&mut self.settings)
    }

    /// Forgets what the transaction has done, unless it `is_committed`.
    pub(super) fn end_transaction(&mut self, is_committed: bool) {
        self.drop_writes();
        if let Some(before) = self.settings_before.take().filter(|_| !is_committed) {
            self.settings = before;
        }
        (self.status, self.last_savepoint) = (Status::Idle, 0);
        if self.settings.has_local_values() {
            Arc::make_mut(&mut self.settings).end_transaction();
        }
    }

    /// A statement has failed.
    pub(super) fn fail(&mut self) {
        if matches!(self.status, Status::Idle | Status::Implicit) {
            return self.end_transaction(false);
        }
        self.status = Status::Failed;
        if self.with(|local| Ok(local.has_savepoints())) != Ok(true) {
            self.drop_writes();
        }
    }

    fn drop_writes(&mut self) {
        if matches!(self.held, Held::Kept(_)) {
            self.held = Held::Nothing;
        }
    }
}
