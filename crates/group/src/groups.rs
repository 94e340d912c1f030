//! The result of a grouping.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use keyfold_runtime::{Budget, Reservation, Share};
use keyfold_scalar::ColumnBuffer;
use keyfold_wire::{DecodeError, Reader, Value};

use crate::{Cell, Datum, Result};

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&[Value<'_>], &[Cell<'_>]);

/// Somewhere that finished groups come from.
pub(crate) trait GroupSource: Send {
    /// Shows the next group to `visit`, and says whether there was one.
    fn next(&mut self, visit: Visit<'_>) -> Result<bool>;

    /// See [`Groups::next_columns`].
    fn next_columns(&mut self, _columns: &mut [ColumnBuffer]) -> usize {
        0
    }
}

/// The bytes behind a result.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub(crate) heap: usize,
    /// Of temporary files.
    pub(crate) mapped: usize,
}

/// The finished groups. As an iterator it copies each; [`next_with`](Self::next_with) lends them.
pub struct Groups {
    sources: VecDeque<Box<dyn GroupSource>>,
    /// How many more the limit allows.
    left: usize,
    spilled: bool,
    footprint: Footprint,
    /// For the heap, which all the parts of a result share.
    reservation: Option<Arc<Reservation>>,
}

/// One row of the result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// The value of each column of the key.
    pub key: Vec<Value<'static>>,
    /// The result of each aggregator.
    pub cells: Vec<Cell<'static>>,
}

impl Groups {
    pub(crate) fn new(
        sources: Vec<Box<dyn GroupSource>>,
        limit: Option<usize>,
        spilled: bool,
        footprint: Footprint,
        budget: Option<&Budget>,
    ) -> Self {
        let reservation = budget.map(|budget| {
            let mut reservation = budget.reservation(Share::Queries);
            reservation.resize(footprint.heap);
            Arc::new(reservation)
        });
        Self { sources: sources.into(), left: limit.unwrap_or(usize::MAX), spilled, footprint, reservation }
    }

    /// Lends the next group's key and cells to `read`. After an error there are no more.
    #[inline]
    pub fn next_with<T>(
        &mut self,
        mut read: impl FnMut(&[Value<'_>], &[Cell<'_>]) -> T,
    ) -> Result<Option<T>> {
        let mut output = None;
        while self.left > 0
            && let Some(source) = self.sources.front_mut()
        {
            match source.next(&mut |key, cells| output = Some(read(key, cells))) {
                Ok(true) => {
                    self.left -= 1;
                    break;
                }
                Ok(false) => drop(self.sources.pop_front()),
                Err(error) => {
                    self.sources.clear();
                    return Err(error);
                }
            }
        }
        Ok(output)
    }

    /// Moves some of the next groups to `columns`, which are empty: those of the key, and then one for each cell.
    /// Returns how many. If none, the next one must be read with [`next_with`](Self::next_with), which is slower.
    pub fn next_columns(&mut self, columns: &mut [ColumnBuffer]) -> usize {
        let has_limit = self.left < usize::MAX / 2;
        self.sources.front_mut().filter(|_| !has_limit).map_or(0, |source| source.next_columns(columns))
    }

    /// Splits the groups into parts that threads can read side by side. One after another, the parts
    /// are the whole. A result that has a limit, or was spilled, has only one.
    pub fn into_parts(self) -> Vec<Self> {
        let Self { sources, left, spilled, footprint, reservation } = self;
        let part = |source| Self {
            sources: [source].into(),
            left,
            spilled,
            footprint,
            reservation: reservation.clone(),
        };
        sources.into_iter().map(part).collect()
    }

    /// About how much memory the whole result holds. It counts against the [budget](crate::Grouping::budget).
    pub fn heap_bytes(&self) -> usize {
        self.footprint.heap
    }

    /// About how many bytes of temporary files the whole result has mapped.
    pub fn mapped_bytes(&self) -> usize {
        self.footprint.mapped
    }

    /// Whether the groups outgrew the budget, and went through temporary files.
    pub fn spilled(&self) -> bool {
        self.spilled
    }
}

impl Iterator for Groups {
    type Item = Result<Group>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_with(|key, cells| Group {
            key: key.iter().cloned().map(Value::into_owned).collect(),
            cells: cells.iter().cloned().map(|cell| cell.map(Datum::into_owned)).collect(),
        })
        .transpose()
    }
}

impl fmt::Debug for Groups {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Groups").field("spilled", &self.spilled).finish_non_exhaustive()
    }
}

/// Lends `read` a key of so many null `columns`.
#[inline(always)]
pub(crate) fn with_key<'a, T>(columns: usize, read: impl FnOnce(&mut [Value<'a>]) -> T) -> T {
    let (mut short, mut long) = ([const { Value::Null }; 6], Vec::new());
    read(short.get_mut(..columns).unwrap_or_else(|| {
        long.resize(columns, Value::Null);
        &mut long
    }))
}

/// Shows `visit` a group whose `key` is so many `columns` in their sortable form.
#[inline]
pub(crate) fn visit_encoded(
    key: &[u8],
    columns: usize,
    cells: &[Cell<'_>],
    visit: Visit<'_>,
) -> Result<(), DecodeError> {
    let mut reader = Reader::new(key);
    with_key(columns, |key| {
        for value in &mut *key {
            *value = Value::decode(&mut reader)?;
        }
        visit(key, cells);
        Ok(())
    })
}
