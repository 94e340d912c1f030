//! Which rows a scan, a subscription or a group is about.

mod bind;
mod codec;
mod comparison;
mod date_guard;
mod either;
mod error;
mod known_rows;
mod normal;
mod scope;
mod sql;
mod tree_codec;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Bound;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use keyfold_wire::{DecodeError, Predicate, Reader, Value};
use smallvec::{SmallVec, smallvec};

use self::comparison::Quoting;
pub use self::comparison::{Comparison, FieldTest};
pub use self::error::FilterError;
pub use self::known_rows::KnownRows;
use crate::expr::{Expr, Field, Note, Outcome, Row};
use crate::{Fields, Raw};

/// A condition on rows: predicates, field comparisons and [SQL](Self::sql), joined by and, or and not. The default
/// matches every row.
///
/// It builds an [`Expr`] that can be encoded. Filters with the same tests are equal and encode alike, whatever order
/// they were built in. A clone copies nothing.
///
/// ```
/// use keyfold_rows::Filter;
///
/// let filter = Filter::all().prefix("eu/")?.field("qty > 5")?;
/// assert!(filter.matches(b"eu/1", br#"{"qty":9}"#));
/// assert!(!filter.matches(b"eu/2", br#"{"qty":null}"#));
/// assert!(filter.or(Filter::all().key("us/1")?)?.matches(b"us/1", b""));
/// # Ok::<(), keyfold_rows::FilterError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Filter(Arc<Condition>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Condition {
    expr: Expr,
    /// The fields that `expr` reads, each at its slot.
    fields: Note<Fields>,
    can_fail: bool,
    /// If `expr` holds SQL, what that means until it is bound to a table. It is worked out when it is first needed.
    provisional: Note<Option<OnceLock<Option<Filter>>>>,
}

impl Filter {
    /// Matches every row.
    pub fn all() -> Self {
        Self::new(Expr::TRUE)
    }

    fn new(mut expr: Expr) -> Self {
        let mut names = BTreeSet::new();
        expr.visit_leaves(&mut |leaf| {
            if let Expr::Field(field) = leaf {
                names.insert(field.name().to_owned());
            }
        });
        let fields = Fields::new(names);
        expr.visit_leaves(&mut |leaf| {
            if let Expr::Field(field) = leaf {
                field.slot = Note(fields.names().partition_point(|name| **name < *field.name()) as u32);
            }
        });
        let provisional = Note(expr.contains(|node| matches!(node, Expr::Sql(_))).then(OnceLock::new));
        Self(Arc::new(Condition { can_fail: expr.can_fail(), expr, fields: Note(fields), provisional }))
    }

    /// The rows for which `condition` is true. It reads fields, and no [`Expr::Column`]. Each is read as it is named, so
    /// a declared timestamp needs its [`Cast`](crate::Cast), and none is checked against the table.
    pub fn from_expr(condition: Expr) -> Self {
        Self::new(normal::normalized(condition))
    }

    /// Its condition, with any SQL still as text.
    #[inline]
    pub(crate) fn written(&self) -> &Expr {
        &self.0.expr
    }

    /// What rows are tested with.
    #[inline]
    fn effective(&self) -> &Condition {
        let Some(provisional) = &self.0.provisional.0 else { return &self.0 };
        &provisional.get_or_init(|| self.bind_provisionally()).as_ref().unwrap_or(self).0
    }

    /// Whether it holds SQL that has yet to be [bound](Self::bind_sql).
    #[inline]
    pub fn has_sql(&self) -> bool {
        self.0.provisional.0.is_some()
    }

    /// Whether some row may make it [fail](Self::try_matches).
    #[inline]
    pub fn can_fail(&self) -> bool {
        self.0.can_fail
    }

    /// What it demands, less the conditions that can fail.
    #[must_use]
    pub fn infallible_part(&self) -> Self {
        if !self.can_fail() {
            return self.clone();
        }
        Self::new(Expr::all(self.written().conjuncts().iter().filter(|test| !test.can_fail()).cloned()))
    }

    fn into_expr(self) -> Expr {
        Arc::unwrap_or_clone(self.0).expr
    }

    /// Also demands `other`: a [`Predicate`], a [`Comparison`] or another filter.
    #[must_use]
    pub fn and(self, other: impl Into<Self>) -> Self {
        Self::new(Expr::all([self, other.into()].map(Self::into_expr)))
    }

    /// Matches the rows that this filter or `other` matches. It fails if the result is
    /// [too large](FilterError::TooLarge).
    pub fn or(self, other: impl Into<Self>) -> Result<Self, FilterError> {
        codec::within_limits(Expr::any([self, other.into()].map(Self::into_expr))).map(Self::new)
    }

    /// Matches the rows for which this filter is false. It fails as [`or`](Self::or) does.
    ///
    /// As in SQL, a comparison with a missing field, or with a value of another type, is neither true nor false. So
    /// a row with no `qty` matches neither `qty > 5` nor its opposite.
    #[expect(clippy::should_implement_trait, reason = "the operator `!` is not expected to fail")]
    pub fn not(self) -> Result<Self, FilterError> {
        codec::within_limits(self.into_expr().negated()).map(Self::new)
    }

    /// Also demands that the key is `key`.
    pub fn key(self, key: &str) -> Result<Self, FilterError> {
        Ok(self.and(Predicate::key_equals(key)?))
    }

    /// Also demands that the key starts with `prefix`.
    pub fn prefix(self, prefix: &str) -> Result<Self, FilterError> {
        Ok(self.and(Predicate::key_starts_with(prefix)?))
    }

    /// Also demands that the value is `value`.
    pub fn value(self, value: &str) -> Result<Self, FilterError> {
        Ok(self.and(Predicate::value_equals(value)?))
    }

    /// Also demands that the value holds `text`.
    pub fn contains(self, text: &str) -> Result<Self, FilterError> {
        Ok(self.and(Predicate::value_contains(text)?))
    }

    /// Also demands a [`Comparison`] written as `FIELD OP VALUE`. For a value that comes from outside the
    /// program, use [`Comparison::new`], which needs no quoting.
    pub fn field(self, comparison: &str) -> Result<Self, FilterError> {
        Ok(self.and(comparison.parse::<Comparison>()?))
    }

    /// The same filter, with every comparison [`unchecked`](Comparison::unchecked).
    #[must_use]
    pub fn unchecked(mut self) -> Self {
        Arc::make_mut(&mut self.0).expr.visit_leaves(&mut |leaf| match leaf {
            Expr::Field(field) => field.is_unchecked = Note(true),
            Expr::Literal(literal) => literal.is_bare = Note(false),
            Expr::Sql(condition) => condition.is_unchecked = Note(true),
            _ => {}
        });
        self
    }

    /// The condition that it has built.
    #[inline]
    pub fn expr(&self) -> &Expr {
        &self.effective().expr
    }

    /// The fields that it reads, each once.
    #[inline]
    pub fn fields(&self) -> &[String] {
        self.effective().fields.0.names()
    }

    /// Whether it has no tests.
    #[inline]
    pub fn is_all(&self) -> bool {
        self.written().conjuncts().is_empty()
    }

    /// Its [`Comparison`]s, in the order of their fields. A row need not pass those that are under an or or a not.
    pub fn comparisons(&self) -> Vec<FieldTest<'_>> {
        let (mut tests, mut unvisited) = (Vec::new(), vec![self.written()]);
        while let Some(expr) = unvisited.pop() {
            match FieldTest::of(expr) {
                Some(test) => tests.push(test),
                None => unvisited.extend(expr.operands()),
            }
        }
        tests.sort();
        tests
    }

    /// Whether the row passes. One that cannot be evaluated does not.
    #[inline]
    pub fn matches(&self, key: &[u8], value: &[u8]) -> bool {
        matches!(self.test(key, value), Ok(true))
    }

    /// The same, but such a row is an error if the filter [can fail](Self::can_fail).
    #[inline]
    pub fn try_matches(&self, key: &[u8], value: &[u8]) -> Result<bool, Box<FilterError>> {
        self.test(key, value).or_else(|cause| self.failure(key, cause))
    }

    #[inline]
    fn test(&self, key: &[u8], value: &[u8]) -> Outcome<bool> {
        let Condition { expr, fields, .. } = self.effective();
        let mut row = JsonRow { key, value, fields: &fields.0, found: SmallVec::new() };
        Expr::any_or_all_are(expr.conjuncts(), false, true, &mut row)
    }

    #[cold]
    fn failure(&self, key: &[u8], cause: Box<str>) -> Result<bool, Box<FilterError>> {
        // Columns leave out the rows that a filter which cannot fail has no answer for, so whole rows must too.
        if !self.can_fail() {
            return Ok(false);
        }
        Err(FilterError::Row { key: String::from_utf8_lossy(key).into(), cause: cause.into() }.into())
    }

    /// Whether one of its comparisons, with any not above it, is true of a missing field.
    pub fn finds_missing_fields(&self) -> bool {
        fn finds(expr: &Expr) -> bool {
            match expr {
                Expr::And(operands) | Expr::Or(operands) => operands.iter().any(finds),
                _ => !expr.reads_key() && !expr.reads_value() && expr.holds_if_fields_are(&Value::Null),
            }
        }
        finds(self.written())
    }

    /// Two filters that together match what it does. The second reads nothing but fields, and cannot fail.
    pub fn split_off_fields(&self) -> (Self, Self) {
        let conjuncts = self.expr().conjuncts().iter().cloned();
        let (on_rows, on_fields): (Vec<_>, _) =
            conjuncts.partition(|test| test.reads_key() || test.reads_value() || test.can_fail());
        (Self::new(Expr::all(on_rows)), Self::new(Expr::all(on_fields)))
    }

    /// What it demands of keys alone.
    pub fn on_keys(&self) -> Self {
        Self::new(self.written().on_keys())
    }

    /// False only if no row with this key can match.
    #[inline]
    pub fn matches_key(&self, key: &[u8]) -> bool {
        self.written().admits_key(key)
    }

    /// The bounds of the keys that can match.
    pub fn key_bounds(&self) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
        self.written().key_bounds()
    }

    /// Appends its bytes, which docs/protocol.md describes. Equal filters have the same bytes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        codec::encode(self.written(), Quoting::Canonical, out);
    }

    /// The same, but keeps what was quoted and what was not, so that whoever decodes it can check it.
    pub fn encode_as_written(&self, out: &mut Vec<u8>) {
        codec::encode(self.written(), Quoting::AsWritten, out);
    }

    /// Reads one filter, and leaves what follows it. It stops as soon as the filter proves too large.
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        codec::decode(reader).map(Self::new)
    }
}

/// A row that is parsed once, when a field is first asked for.
struct JsonRow<'a, 'f> {
    key: &'a [u8],
    value: &'a [u8],
    fields: &'f Fields,
    found: SmallVec<[Option<Raw<'a>>; 4]>,
}

impl<'a> Row<'a> for JsonRow<'a, '_> {
    #[inline]
    fn key(&self) -> &[u8] {
        self.key
    }

    #[inline]
    fn value(&mut self) -> &[u8] {
        self.value
    }

    #[inline]
    fn field(&mut self, field: &Field) -> Value<'a> {
        if self.found.is_empty() {
            self.found = smallvec![None; self.fields.names().len()];
            self.fields.extract_raw(self.value, &mut self.found);
        }
        let slot = field.slot.0 as usize;
        self.fields.value(slot, self.found[slot])
    }
}

impl Default for Filter {
    fn default() -> Self {
        Self::all()
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Filter").field(self.written()).finish()
    }
}

impl From<Predicate> for Filter {
    fn from(predicate: Predicate) -> Self {
        Self::new(predicate.into())
    }
}

impl From<Comparison> for Filter {
    fn from(comparison: Comparison) -> Self {
        Self::new(comparison.into())
    }
}

/// Parses one [`Comparison`].
impl FromStr for Filter {
    type Err = FilterError;

    fn from_str(comparison: &str) -> Result<Self, FilterError> {
        Self::all().field(comparison)
    }
}
