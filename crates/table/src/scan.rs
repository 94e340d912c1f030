//! Which rows to read, and in which order.

use std::borrow::Cow;

use keyfold_index::{Direction, KeyRange};
use keyfold_rows::{DeclaredFields, Fields, Filter, UncheckedFields, list};

use crate::indexes::{check_fields, put_values};
use crate::{Error, Result, ScanCursor};

/// A selection of rows. The default is all of them, in rising key order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scan {
    /// What a row must match.
    pub filter: Filter,
    /// The lowest key, inclusive.
    pub from: Option<Vec<u8>>,
    /// The highest key, exclusive.
    pub to: Option<Vec<u8>>,
    /// Highest first. The bounds mean the same either way.
    pub reverse: bool,
    /// The most rows to give.
    pub limit: Option<u64>,
    /// The fields whose values order the rows. Rows that tie are in key order.
    pub order_by: Vec<String>,
    /// Only the rows that come after this place, in the scan's direction.
    pub after: Option<ScanCursor>,
    /// The fields of the order that are asked for whatever the rows hold.
    pub unchecked_fields: UncheckedFields,
}

impl Scan {
    /// Every row.
    pub fn all() -> Self {
        Self::default()
    }

    /// Starts at `key`.
    pub fn starting_at(self, key: impl AsRef<[u8]>) -> Self {
        Self { from: Some(key.as_ref().to_vec()), ..self }
    }

    /// Stops short of `key`.
    pub fn before(self, key: impl AsRef<[u8]>) -> Self {
        Self { to: Some(key.as_ref().to_vec()), ..self }
    }

    /// Gives the highest first.
    pub fn reversed(self) -> Self {
        Self { reverse: true, ..self }
    }

    /// Gives at most `rows` rows.
    pub fn at_most(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }

    /// Orders the rows by a list of fields, such as `customer,placed`. An index on those fields gives that order
    /// with no sort. `:desc` after every field is the same as [`reversed`](Self::reversed).
    ///
    /// Null and missing fields come first, then booleans, numbers, text and nested JSON. A field in JSON's quotes is
    /// asked for whatever the rows hold.
    pub fn order_by(mut self, terms: &str) -> Result<Self> {
        let terms = Vec::from_iter(list::items(terms).map(list::order_term));
        if terms.iter().any(|(_, is_descending)| *is_descending != terms[0].1) {
            return Err(Error::invalid(
                "a scan has one direction, so put :desc after all of its fields or none",
            ));
        }
        self.reverse |= terms.iter().any(|(_, is_descending)| *is_descending);
        self.unchecked_fields = UncheckedFields::default();
        let names = terms.iter().map(|&(name, _)| self.unchecked_fields.unquote(name));
        self.order_by = names.collect::<Result<_, String>>().map_err(Error::invalid)?;
        check_fields("an order", &self.order_by).map(|()| self)
    }

    /// Continues after the row of `cursor`, which must come from a scan that is ordered by the same fields.
    #[must_use]
    pub fn after(self, cursor: ScanCursor) -> Self {
        Self { after: Some(cursor), ..self }
    }

    /// The cursor of a row that it gave. That of a page's last row leads to the next page.
    ///
    /// ```
    /// let page = keyfold_table::Scan::all().order_by("total:desc")?.at_most(20);
    /// let cursor = page.cursor_at("order-7", r#"{"total":95}"#).to_string();
    /// let next_page = page.after(cursor.parse()?);
    /// # Ok::<(), keyfold_table::Error>(())
    /// ```
    pub fn cursor_at(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> ScanCursor {
        ScanCursor::new(&self.order_by, self.ordered_values(value.as_ref()), key.as_ref())
    }

    /// Whether it tests or orders by any field, and so depends on its table's declaration.
    #[inline]
    pub fn has_fields(&self) -> bool {
        self.filter.has_sql() || !self.filter.fields().is_empty() || !self.order_by.is_empty()
    }

    pub(crate) fn bind(&self, declared: &DeclaredFields) -> Result<Cow<'_, Self>> {
        if !declared.binds_any(self.filter.fields()) && !declared.binds_any(&self.order_by) {
            return Ok(Cow::Borrowed(self));
        }
        self.check()?;
        let casts = || self.order_by.iter().map(|name| declared.cast(name));
        Ok(Cow::Owned(Self {
            filter: self.filter.bind(declared)?,
            order_by: self.order_by.iter().map(|name| declared.bind(name)).collect(),
            after: self.after.as_ref().map(|cursor| cursor.cast(casts())).transpose()?,
            ..self.clone()
        }))
    }

    /// Bytes that rise as the rows of the forward scan do, or `None` if it would not give this row whatever its limit.
    /// The scan must have been [bound](crate::Snapshot::bind).
    pub fn position_of(&self, key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
        let is_selected = self.key_range().contains(key) && self.filter.matches(key, value);
        let position = is_selected.then(|| [&self.ordered_values(value), key].concat())?;
        self.positions(false).contains(&position).then_some(position)
    }

    fn ordered_values(&self, value: &[u8]) -> Vec<u8> {
        let mut values = Vec::new();
        if !self.order_by.is_empty() {
            put_values(&mut values, &Fields::new(&self.order_by), value);
        }
        values
    }

    /// Refuses an order that is past the limits, and a cursor from another order.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.after.iter().try_for_each(|cursor| cursor.check(&self.order_by))?;
        check_fields("an order", &self.order_by)
    }

    pub(crate) fn direction(&self) -> Direction {
        if self.reverse { Direction::Reverse } else { Direction::Forward }
    }

    /// The keys that its rows may have.
    pub fn key_range(&self) -> KeyRange {
        let mut keys = KeyRange::new(self.from.as_deref().unwrap_or_default(), self.to.as_deref());
        if self.filter.expr().reads_key() {
            keys = keys.intersect(&KeyRange::bounds(self.filter.key_bounds()));
        }
        if self.order_by.is_empty() && self.after.is_some() {
            keys.intersect(&self.positions(false))
        } else {
            keys
        }
    }

    /// The [positions](Self::position_of) after its cursor, and also all that tie with that if `with_ties`.
    pub(crate) fn positions(&self, with_ties: bool) -> KeyRange {
        let Some(ScanCursor { values, key, .. }) = &self.after else { return KeyRange::all() };
        match (self.reverse, with_ties) {
            (false, false) => KeyRange::new([values, key, &[0][..]].concat(), None),
            (true, false) => KeyRange::new([], Some(&[&values[..], key].concat())),
            (false, true) => KeyRange::new(values, None),
            (true, true) => KeyRange::new([], KeyRange::prefix(values).end()),
        }
    }
}

impl From<Filter> for Scan {
    fn from(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }
}
