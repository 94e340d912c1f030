//! Which rows a scan, a subscription or a group is about.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Bound;
use std::str::FromStr;

use keyfold_wire::{DecodeError, Predicate, Reader, Value, varint};
use memchr::memmem::Finder;
use smallvec::{SmallVec, smallvec};

use crate::{Comparison, Fields, FilterError, Raw};

/// Any number of predicates and field comparisons, all of which must hold. The default matches every row.
///
/// Filters with the same tests are equal and encode alike, whatever order they were built in.
///
/// ```
/// use keyfold_rows::Filter;
///
/// let filter = Filter::all().prefix("eu/")?.field("qty > 5")?;
/// assert!(filter.matches(b"eu/1", br#"{"qty":9}"#));
/// assert!(!filter.matches(b"eu/2", br#"{"qty":null}"#));
/// # Ok::<(), keyfold_rows::FilterError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    /// Sorted, without repeats or [`Predicate::All`].
    predicates: Vec<Predicate>,
    /// Sorted, without repeats.
    comparisons: Vec<Comparison>,
    /// The field of each comparison.
    fields: Fields,
    searches: Searches,
}

/// A search for each substring among the predicates. Preparing one costs more than running it on a row.
#[derive(Clone, Default)]
struct Searches(Box<[Finder<'static>]>);

// They follow from the predicates, and so tell no two filters apart.
impl PartialEq for Searches {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Searches {}

impl Hash for Searches {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Debug for Searches {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.len().fmt(formatter)
    }
}

impl Filter {
    /// Matches every row.
    pub fn all() -> Self {
        Self::default()
    }

    fn new(mut predicates: Vec<Predicate>, mut comparisons: Vec<Comparison>) -> Self {
        predicates.retain(|predicate| *predicate != Predicate::All);
        predicates.sort();
        predicates.dedup();
        comparisons.sort();
        comparisons.dedup();
        let substrings = predicates.iter().filter(|test| is_substring(test)).filter_map(Predicate::operand);
        let searches = Searches(substrings.map(|text| Finder::new(text).into_owned()).collect());
        Self {
            fields: Fields::new(comparisons.iter().map(Comparison::field)),
            predicates,
            comparisons,
            searches,
        }
    }

    /// Also demands `other`: a [`Predicate`], a [`Comparison`] or another filter.
    #[must_use]
    pub fn and(mut self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.predicates.extend(other.predicates);
        self.comparisons.extend(other.comparisons);
        Self::new(self.predicates, self.comparisons)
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
    pub fn unchecked(self) -> Self {
        Self { comparisons: self.comparisons.into_iter().map(Comparison::unchecked).collect(), ..self }
    }

    /// Whether it has no tests.
    #[inline]
    pub fn is_all(&self) -> bool {
        self.predicates.is_empty() && self.comparisons.is_empty()
    }

    /// Its tests of whole keys and values.
    pub fn predicates(&self) -> &[Predicate] {
        &self.predicates
    }

    /// Its tests of fields.
    pub fn comparisons(&self) -> &[Comparison] {
        &self.comparisons
    }

    /// Whether the row passes every test.
    #[inline]
    pub fn matches(&self, key: &[u8], value: &[u8]) -> bool {
        self.passes_predicates(key, value) && (self.comparisons.is_empty() || self.fields_match(value))
    }

    /// Whether the row passes the tests of its key and whole value, whatever its fields hold.
    #[inline]
    pub fn passes_predicates(&self, key: &[u8], value: &[u8]) -> bool {
        self.predicates.iter().all(|test| is_substring(test) || test.matches(key, Some(value)))
            && self.searches.0.iter().all(|search| search.find(value).is_some())
    }

    /// Whether any of its tests is of the key.
    pub fn tests_keys(&self) -> bool {
        self.predicates.iter().any(tests_key)
    }

    /// Only its tests of the key.
    pub fn on_keys(&self) -> Self {
        Self::new(self.predicates.iter().filter(|test| tests_key(test)).cloned().collect(), Vec::new())
    }

    /// Whether a row with this key could match, whatever its value.
    #[inline]
    pub fn matches_key(&self, key: &[u8]) -> bool {
        self.predicates.iter().filter(|test| tests_key(test)).all(|test| test.matches(key, None))
    }

    fn fields_match(&self, row: &[u8]) -> bool {
        let mut found: SmallVec<[_; 4]> = smallvec![None; self.comparisons.len()];
        self.fields.extract_raw(row, &mut found);
        let mut tests = self.comparisons.iter().zip(&found);
        tests.all(|(comparison, raw)| comparison.matches(&raw.map_or(Value::Null, Raw::value)))
    }

    /// The predicate that every matching row passes and that is likely to pass fewest others.
    pub fn index_predicate(&self) -> &Predicate {
        self.predicates.iter().max_by_key(|predicate| selectivity(predicate)).unwrap_or(&Predicate::All)
    }

    /// The bounds of the keys that can match.
    pub fn key_bounds(&self) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
        let narrowest =
            self.predicates.iter().filter(|test| tests_key(test)).max_by_key(|test| selectivity(test));
        match narrowest {
            Some(Predicate::KeyEquals(key)) => {
                (Bound::Included(key.as_bytes().into()), Bound::Included(key.as_bytes().into()))
            }
            Some(Predicate::KeyStartsWith(prefix)) if let [head @ .., last] = prefix.as_bytes() => {
                // UTF-8 never holds the byte 255.
                (Bound::Included(prefix.as_bytes().into()), Bound::Excluded([head, &[last + 1]].concat()))
            }
            _ => (Bound::Unbounded, Bound::Unbounded),
        }
    }

    /// Appends a count and the predicates in their own encoding, then a count and the comparisons.
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.encode_with(out, Comparison::encode);
    }

    /// The same, but keeps what was quoted and what was not, so that whoever decodes it can check it.
    pub fn encode_as_written(&self, out: &mut Vec<u8>) {
        self.encode_with(out, Comparison::encode_as_written);
    }

    fn encode_with(&self, out: &mut Vec<u8>, encode: fn(&Comparison, &mut Vec<u8>)) {
        varint::put(out, self.predicates.len() as u64);
        self.predicates.iter().for_each(|predicate| predicate.encode(out));
        varint::put(out, self.comparisons.len() as u64);
        self.comparisons.iter().for_each(|comparison| encode(comparison, out));
    }

    /// Reads one filter, and leaves what follows it.
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let predicates = (0..reader.count()?).map(|_| Predicate::decode(reader)).collect::<Result<_, _>>()?;
        let comparisons =
            (0..reader.count()?).map(|_| Comparison::decode(reader)).collect::<Result<_, _>>()?;
        Ok(Self::new(predicates, comparisons))
    }
}

#[inline]
fn tests_key(predicate: &Predicate) -> bool {
    matches!(predicate, Predicate::KeyEquals(_) | Predicate::KeyStartsWith(_))
}

#[inline]
fn is_substring(predicate: &Predicate) -> bool {
    matches!(predicate, Predicate::ValueContains(_))
}

fn selectivity(predicate: &Predicate) -> (u8, usize) {
    match predicate {
        Predicate::KeyEquals(_) => (3, 0),
        Predicate::ValueEquals(_) => (2, 0),
        Predicate::KeyStartsWith(prefix) if !prefix.is_empty() => (1, prefix.len()),
        other => (0, other.operand().map_or(0, str::len)),
    }
}

impl From<Predicate> for Filter {
    fn from(predicate: Predicate) -> Self {
        Self::new(vec![predicate], Vec::new())
    }
}

impl From<Comparison> for Filter {
    fn from(comparison: Comparison) -> Self {
        Self::new(Vec::new(), vec![comparison])
    }
}

/// Parses one [`Comparison`].
impl FromStr for Filter {
    type Err = FilterError;

    fn from_str(comparison: &str) -> Result<Self, FilterError> {
        Self::all().field(comparison)
    }
}
