//! The table at one position and one instant.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use keyfold_log::{Position, Record};
use keyfold_rows::DeclaredFields;
use keyfold_runtime::Budget;
use parking_lot::Mutex;

use crate::gaps::Gaps;
use crate::indexes::ReadyIndex;
use crate::layers::TableLayers;
use crate::lsm::Lsm;
use crate::memory::ReleaseOnDrop;
use crate::statistics::Statistics;
use crate::table_log::{Build, NO_HORIZON, TableLog};
use crate::{Condition, Error, Result, Row, entry};

/// The table at one position, without the rows that had outlived its `ttl` when the snapshot was taken.
///
/// It never changes, takes no lock, and costs nothing to clone. While it is held, the rows that have since been
/// overwritten are too, and they count against the readers' share of the memory budget.
#[derive(Clone)]
pub struct Snapshot {
    contents: Arc<Contents>,
    /// Rows with this timestamp or an earlier one have expired.
    horizon: i64,
    /// `None` if it goes by the table's latest declaration.
    declared: Option<Arc<DeclaredFields>>,
}

struct Contents {
    source: Arc<TableLog>,
    build: Build,
    layers: TableLayers,
    gaps: Gaps,
    indexes: Vec<ReadyIndex>,
    /// After `layers` and `indexes`, so that the budget sees them gone.
    _release: ReleaseOnDrop,
    /// [`Lsm::churn`] when it was taken.
    churn: u64,
    position: Position,
    keyless_records: u64,
    statistics: OnceLock<Box<Mutex<Statistics>>>,
}

impl Snapshot {
    pub(crate) fn new(
        source: Arc<TableLog>,
        lsm: &Lsm,
        position: Position,
        keyless_records: u64,
        horizon: i64,
    ) -> Self {
        let contents = Contents {
            build: source.build(),
            layers: lsm.layers(),
            gaps: lsm.gaps().clone(),
            indexes: lsm.ready_indexes(),
            churn: lsm.churn(),
            _release: ReleaseOnDrop(Arc::clone(&source.memory)),
            source,
            position,
            keyless_records,
            statistics: OnceLock::new(),
        };
        Self { contents: Arc::new(contents), horizon, declared: None }
    }

    /// At most how many bytes it keeps alive that the table no longer needs, and a measure of its age.
    pub(crate) fn pinned(&self) -> (usize, u64) {
        self.source().memory.pinned_since(self.contents.churn)
    }

    /// The same position at another instant.
    pub(crate) fn with_horizon(&self, horizon: i64) -> Self {
        Self { horizon, ..self.clone() }
    }

    /// The same, which no later change to the declaration affects.
    pub(crate) fn with_fixed_declaration(self) -> Self {
        Self { declared: Some(self.declared()), ..self }
    }

    /// The declared fields of its table.
    #[inline]
    pub fn declared(&self) -> Arc<DeclaredFields> {
        self.declared.clone().unwrap_or_else(|| self.source().declaration.fields())
    }

    /// Fails unless `condition` holds.
    pub(crate) fn require(&self, condition: &Condition) -> Result<()> {
        condition.check(self.get(&condition.key)?.map(|row| row.version))
    }

    pub(crate) fn horizon(&self) -> i64 {
        self.horizon
    }

    /// The timestamp up to which rows have expired, if the table has ever had a `ttl`.
    pub fn expired_until(&self) -> Option<i64> {
        (self.horizon != NO_HORIZON).then_some(self.horizon)
    }

    /// Where it stands in the log.
    pub fn position(&self) -> &Position {
        &self.contents.position
    }

    /// The memory budget of its store, for queries over it.
    pub fn budget(&self) -> &Budget {
        &self.source().budget
    }

    /// How many records up to here were skipped for having no key.
    pub fn keyless_records(&self) -> u64 {
        self.contents.keyless_records
    }

    /// The row of `key`. Its value is lent, unless it had to be rebuilt from columns.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Row<Cow<'_, [u8]>>>> {
        Ok(self.entry(key.as_ref())?.and_then(|stored| entry::into_unexpired(stored, self.horizon)))
    }

    /// The row of each of `keys`. On a large table this is faster than a `get` for each.
    #[expect(clippy::type_complexity, reason = "it is a list of what `get` gives")]
    pub fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Row<Cow<'_, [u8]>>>>> {
        let entries = self.contents.layers.get_batch(keys).map_err(|cause| self.damage(cause))?;
        Ok(entries.into_iter().map(|stored| entry::into_unexpired(stored?, self.horizon)).collect())
    }

    /// What has been learnt of the rows of its layers, expired or not.
    pub(crate) fn statistics(&self) -> &Mutex<Statistics> {
        self.contents.statistics.get_or_init(Box::default)
    }

    pub(crate) fn gaps(&self) -> &Gaps {
        &self.contents.gaps
    }

    #[inline]
    pub(crate) fn layers(&self) -> &TableLayers {
        &self.contents.layers
    }

    #[inline]
    pub(crate) fn indexes(&self) -> &[ReadyIndex] {
        &self.contents.indexes
    }

    /// A number that is higher in each snapshot that has more writes.
    pub(crate) fn sequence(&self) -> u64 {
        self.contents.churn
    }

    #[inline]
    pub(crate) fn entry(&self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>> {
        self.contents.layers.get(key).map_err(|cause| self.damage(cause))
    }

    #[cold]
    pub(crate) fn damage(&self, cause: impl std::fmt::Display) -> Error {
        self.source().damage_in(self.contents.build, cause)
    }

    /// Whether a rebuild has been called for since it was taken.
    pub(crate) fn predates_rebuild(&self) -> bool {
        !self.source().is_sound(self.contents.build)
    }

    pub(crate) fn source(&self) -> &TableLog {
        &self.contents.source
    }

    /// The key of the row that `record` is about.
    pub(crate) fn row_key<'a>(&self, record: &Record<'a>) -> Result<Option<Cow<'a, [u8]>>> {
        Ok(self.source().effect(record)?.map(|(key, _)| key))
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Snapshot").field(self.position()).finish()
    }
}
