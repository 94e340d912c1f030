//! Counting memory that is taken a few bytes at a time.

use crate::budget::{OverBudget, Reservation};

/// Counts one owner's memory against a [`Budget`](crate::Budget). It reserves a little ahead, so most calls touch nothing shared.
#[derive(Debug)]
pub struct MemoryMeter {
    used: usize,
    /// How much may be used without asking the budget.
    granted: usize,
    reservation: Option<Reservation>,
    what: &'static str,
}

impl MemoryMeter {
    /// A meter for `what`, such as "the live query", that grows an empty `reservation`.
    pub fn new(reservation: Reservation, what: &'static str) -> Self {
        Self { used: 0, granted: 0, reservation: Some(reservation), what }
    }

    /// A meter that refuses nothing.
    #[inline]
    pub fn unlimited() -> Self {
        Self { used: 0, granted: usize::MAX, reservation: None, what: "" }
    }

    /// Counts `bytes` that are about to be taken, or refuses them.
    #[inline]
    pub fn charge(&mut self, bytes: usize) -> Result<(), OverBudget> {
        self.make_room(bytes).map(|()| self.used += bytes)
    }

    /// Reserves `bytes` more than are counted, until the next [`trim`](Self::trim).
    #[inline]
    pub fn make_room(&mut self, bytes: usize) -> Result<(), OverBudget> {
        let needed = self.used.saturating_add(bytes);
        if needed <= self.granted { Ok(()) } else { self.reserve(needed) }
    }

    /// Stops counting `bytes`.
    #[inline]
    pub fn release(&mut self, bytes: usize) {
        self.used = self.used.saturating_sub(bytes);
    }

    /// Counts something that took `before` bytes as `after`.
    #[inline]
    pub fn recount(&mut self, before: usize, after: usize) -> Result<(), OverBudget> {
        if before == after {
            return Ok(());
        }
        self.release(before);
        self.charge(after)
    }

    /// Makes room in `list` for `more` items, and counts its capacity.
    #[inline]
    pub fn grow<T>(&mut self, list: &mut Vec<T>, more: usize) -> Result<(), OverBudget> {
        if list.capacity() - list.len() < more {
            let capacity = list.len() + more.max(list.len() / 4).max(4);
            self.charge((capacity - list.capacity()) * size_of::<T>())?;
            list.reserve_exact(capacity - list.len());
        }
        Ok(())
    }

    /// Gives back to the budget what is reserved and not counted, unless that is little.
    #[inline]
    pub fn trim(&mut self) {
        if let Some(reservation) = &mut self.reservation
            && self.granted - self.used > self.used / 16
        {
            self.granted = self.used;
            reservation.resize(self.used);
        }
    }

    #[cold]
    fn reserve(&mut self, needed: usize) -> Result<(), OverBudget> {
        if let Some(reservation) = &mut self.reservation {
            let ahead = reservation.try_resize(needed.saturating_add(needed / 32), self.what);
            ahead.or_else(|refusal| reservation.try_resize(needed, self.what).map_err(|_| refusal))?;
            self.granted = reservation.bytes();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Budget, Share};

    #[test]
    fn a_list_is_refused_before_it_outgrows_the_budget() {
        let budget = Budget::new(2 << 20);
        let (mut meter, mut list) =
            (MemoryMeter::new(budget.reservation(Share::Queries), "the list"), Vec::new());
        while meter.grow(&mut list, 1).is_ok() {
            list.push(0_u64);
            assert!(list.capacity() * 8 <= budget.used(Share::Queries));
        }
        assert!((3 << 18..=1 << 20).contains(&(list.capacity() * 8)));
        meter.release(list.capacity() * 8);
        meter.trim();
        assert_eq!(budget.used(Share::Queries), 0);
    }
}
