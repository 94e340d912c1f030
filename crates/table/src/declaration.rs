//! A table's declared fields, which may change while it is read and watched.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use arc_swap::ArcSwap;
use keyfold_rows::{Cast, DeclaredFields};
use parking_lot::Mutex;
use slab::Slab;

use crate::{Error, Feed, Result, Subscription, Update};

#[derive(Default)]
pub(crate) struct Declaration {
    fields: ArcSwap<DeclaredFields>,
    /// One for each [`BoundFeed`].
    wakers: Mutex<Slab<Waker>>,
}

impl Declaration {
    #[inline]
    pub(crate) fn fields(&self) -> Arc<DeclaredFields> {
        self.fields.load_full()
    }

    pub(crate) fn set(&self, fields: DeclaredFields) {
        if **self.fields.load() != fields {
            self.fields.store(fields.into());
            let wakers = self.wakers.lock().clone();
            wakers.into_iter().for_each(|(_, waker)| waker.wake());
        }
    }

    /// See [`LiveTable::watch_bound`](crate::LiveTable::watch_bound).
    pub(crate) fn watch(
        self: &Arc<Self>,
        start: impl FnOnce(&DeclaredFields) -> Result<(Vec<String>, Subscription)>,
    ) -> Result<Subscription> {
        let declaration = Arc::clone(self);
        let bound_to = declaration.fields();
        let (names, subscription) = start(&bound_to)?;
        let names = Vec::from_iter(names.iter().map(|name| Cast::split(name).0.to_owned()));
        if names.is_empty() {
            return Ok(subscription);
        }
        let waker = Waker::noop().clone();
        let id = declaration.wakers.lock().insert(waker.clone());
        Ok(subscription.map_feed(|feed| BoundFeed { feed, names, bound_to, declaration, id, waker }))
    }
}

struct BoundFeed {
    feed: Box<dyn Feed>,
    names: Vec<String>,
    bound_to: Arc<DeclaredFields>,
    declaration: Arc<Declaration>,
    /// Its place among the declaration's wakers, and the one that is there.
    id: usize,
    waker: Waker,
}

impl BoundFeed {
    fn check(&mut self) -> Result<()> {
        let current = self.declaration.fields.load();
        if !Arc::ptr_eq(&current, &self.bound_to) {
            if let Some(name) = self.names.iter().find(|name| current.cast(name) != self.bound_to.cast(name))
            {
                return Err(Error::invalid(format!(
                    "the declared type of {name:?} has changed, and with it how its values compare: watch again"
                )));
            }
            self.bound_to = Arc::clone(&current);
        }
        Ok(())
    }
}

impl Feed for BoundFeed {
    fn poll_update(&mut self, context: &mut Context<'_>) -> Poll<Result<Update>> {
        let update = self.feed.poll_update(context)?;
        if update.is_pending() && !self.waker.will_wake(context.waker()) {
            // The old one is dropped outside the lock.
            let _old = std::mem::replace(&mut self.waker, context.waker().clone());
            self.declaration.wakers.lock()[self.id] = self.waker.clone();
        }
        self.check()?;
        update.map(Ok)
    }

    fn keep_alive(&mut self) {
        self.feed.keep_alive();
    }

    fn check_blocking(&self) -> Result<()> {
        self.feed.check_blocking()
    }
}

impl Drop for BoundFeed {
    fn drop(&mut self) {
        self.declaration.wakers.lock().remove(self.id);
    }
}
