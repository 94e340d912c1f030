//! How much memory one grouper may use.

use keyfold_runtime::{Budget, OverBudget, Reservation, Share};

/// The least that a grouper reserves.
pub(crate) const MIN_GROUPER_MEMORY: usize = 256 << 10;
const WHAT: &str = "the query";

/// A grouper's own limit, and its part of a budget that it shares with other queries.
///
/// It reserves twice what it holds, since a list that doubles is allocated before the old one is freed.
pub(crate) struct Allowance {
    most: usize,
    /// So much may be held without asking for more.
    granted: usize,
    reservation: Option<Reservation>,
}

impl Allowance {
    /// `fixed` is what the grouper takes before it has any group.
    pub(crate) fn new(
        most: usize,
        fixed: usize,
        budget: Option<&Budget>,
        may_overdraw: bool,
    ) -> Result<Self, OverBudget> {
        let Some(budget) = budget else {
            return Ok(Self { most, granted: most, reservation: None });
        };
        let (mut reservation, least) =
            (budget.reservation(Share::Queries), MIN_GROUPER_MEMORY.min(most) + fixed);
        if may_overdraw {
            reservation.resize(least);
        } else {
            reservation.try_resize(least, WHAT)?;
        }
        Ok(Self { most, granted: most.min(MIN_GROUPER_MEMORY / 2), reservation: Some(reservation) })
    }

    /// Whether `bytes` may be held. If not, the grouper must spill.
    #[inline]
    pub(crate) fn covers(&mut self, bytes: usize) -> bool {
        bytes <= self.granted || self.grow(bytes)
    }

    #[cold]
    fn grow(&mut self, bytes: usize) -> bool {
        let Some(reservation) = self.reservation.as_mut().filter(|_| bytes <= self.most) else {
            return false;
        };
        let granted = (bytes + bytes / 8).min(self.most);
        let reserved = granted.saturating_mul(2).min(self.most).max(reservation.bytes());
        let is_granted = reserved - reservation.bytes() <= spare(reservation.budget())
            && reservation.try_resize(reserved, WHAT).is_ok();
        if is_granted {
            self.granted = granted;
        }
        is_granted
    }

    /// The most that it can expect to be granted, by which indexes and blocks are sized.
    pub(crate) fn outlook(&self) -> usize {
        let more = self.reservation.as_ref().map_or(0, |reservation| spare(reservation.budget()) / 2);
        self.granted.saturating_add(more).min(self.most)
    }

    pub(crate) fn take_reservation(&mut self) -> Option<Reservation> {
        self.reservation.take()
    }
}

/// What running queries may yet take. The last eighth is left for others to start in.
pub(crate) fn spare(budget: &Budget) -> usize {
    budget.free(Share::Queries).saturating_sub(budget.limit(Share::Queries) / 8)
}
