//! The fields of a row.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;

use keyfold_wire::{Number, Value};
use smallvec::{SmallVec, smallvec};

use crate::Cast;
use crate::digits::short_number;
use crate::flat::{FlatRow, is_plain};
use crate::json::{Raw, each_member};
use crate::simd::Cpu;

/// Up to this many names are each tried on each member of a row. More are searched by halves.
const FEW_NAMES: usize = 16;

/// Finds some fields of a row in one pass.
///
/// Only a row that is a valid JSON object has fields. `a.b` reaches into the object `a`, unless a field
/// has that very name. Of two fields with one name, the first counts. A name may carry a [`Cast`].
///
/// ```
/// use keyfold_rows::{Fields, Value};
///
/// let fields = Fields::new(["qty", "ship.city", "note"]);
/// let mut values = vec![Value::Null; 3];
/// fields.extract(br#"{"ship":{"city":"Oslo"},"qty":2.0}"#, &mut values);
/// assert_eq!(values, [Value::from(2), Value::from("Oslo"), Value::Null]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fields {
    /// Without their casts.
    names: Vec<String>,
    /// The names as they were given, and the cast of each. Both are empty if none has one.
    cast_names: Vec<String>,
    casts: Vec<Option<Cast>>,
    /// The places of the names in the order of the names, unless they are few.
    sorted: Box<[usize]>,
    /// Bit `n % 64` is set if a name has `n` bytes, which rules out most members at a glance.
    lengths: u64,
    dotted: bool,
    plain: bool,
}

impl Default for Fields {
    fn default() -> Self {
        Self::new([""; 0])
    }
}

impl Fields {
    /// Prepares to find `names`, which may repeat.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut names: Vec<String> = names.into_iter().map(Into::into).collect();
        let (mut cast_names, mut casts) = (Vec::<String>::new(), Vec::new());
        if names.iter().any(|name| Cast::split(name).1.is_some()) {
            cast_names = names;
            (names, casts) = cast_names
                .iter()
                .map(|name| Cast::split(name))
                .map(|(name, cast)| (name.into(), cast))
                .unzip();
        }
        let lengths = names.iter().fold(0, |lengths, name| lengths | length_bit(name.as_bytes()));
        let (dotted, plain) =
            (names.iter().any(|name| name.contains('.')), names.iter().all(|name| is_plain(name)));
        let mut sorted = Box::from_iter(0..if names.len() > FEW_NAMES { names.len() } else { 0 });
        sorted.sort_by_key(|&place| &names[place]);
        Self { plain: plain && sorted.is_empty(), names, cast_names, casts, sorted, lengths, dotted }
    }

    /// The names, in the order given.
    pub fn names(&self) -> &[String] {
        if self.casts.is_empty() { &self.names } else { &self.cast_names }
    }

    /// The place of each name that has a cast, with that cast.
    #[inline]
    pub(crate) fn casts(&self) -> impl Iterator<Item = (usize, Cast)> {
        self.casts.iter().enumerate().filter_map(|(place, cast)| Some((place, (*cast)?)))
    }

    /// Where `name` first is among the names.
    #[inline]
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        if self.sorted.is_empty() || !self.casts.is_empty() {
            return self.names().iter().position(|known| known == name);
        }
        let first = self.sorted.partition_point(|&place| *self.names[place] < *name);
        self.sorted.get(first).copied().filter(|&place| self.names[place] == name)
    }

    /// Sets `values[i]` to the value of the `i`th name. A missing field is null.
    #[inline]
    pub fn extract<'a>(&self, row: &'a [u8], values: &mut [Value<'a>]) {
        let mut found: SmallVec<[_; 8]> = smallvec![None; self.names.len()];
        self.extract_raw(row, &mut found);
        for (place, (value, raw)) in values.iter_mut().zip(found).enumerate() {
            *value = self.value(place, raw);
        }
    }

    /// The value of the name at `place`, from what [`extract_raw`](Self::extract_raw) found for it.
    #[inline]
    pub fn value<'a>(&self, place: usize, found: Option<Raw<'a>>) -> Value<'a> {
        value_of(found, self.casts.get(place).copied().flatten())
    }

    /// The same, and quicker for a number, since it may read on in the `row` where that was found.
    #[inline]
    pub fn value_in<'a>(&self, row: &[u8], place: usize, found: Option<Raw<'a>>) -> Value<'a> {
        if let Some(Raw(number @ [b'0'..=b'9', ..])) = found.filter(|_| self.casts.is_empty())
            && let start = number.as_ptr().addr() - row.as_ptr().addr()
            && let Some((mantissa, scale)) = short_number(row, start, start + number.len(), b'.')
        {
            return Number::from_scaled(mantissa.into(), scale as u32).into();
        }
        self.value(place, found)
    }

    /// Gives `visit` the JSON text of each name in some rows, row after row, from what was `found` there.
    #[inline]
    pub fn with_casts<T>(&self, found: &[Raw<'_>], visit: impl FnOnce(&[Raw<'_>]) -> T) -> T {
        if self.casts.is_empty() {
            return visit(found);
        }
        let (mut json, mut spans) = (Vec::new(), Vec::with_capacity(found.len()));
        for (&raw, cast) in found.iter().zip(self.casts.iter().cycle()) {
            let start = json.len();
            cast.inspect(|cast| cast.apply(&raw.value()).write_json(&mut json));
            spans.push(start..json.len());
        }
        let pick = |(&raw, span): (_, Range<usize>)| if span.is_empty() { raw } else { Raw(&json[span]) };
        visit(&Vec::from_iter(found.iter().zip(spans).map(pick)))
    }

    /// Sets `found[i]` to the JSON text of the `i`th name before any cast, or to `None` if the row lacks it. Returns
    /// whether the row is an object.
    #[inline]
    pub fn extract_raw<'a>(&self, row: &'a [u8], found: &mut [Option<Raw<'a>>]) -> bool {
        self.extract_flat(row, found) || self.scan(row, found)
    }

    /// The same by the vector path alone, whose false means only that it cannot tell.
    #[inline]
    pub(crate) fn extract_flat<'a>(&self, row: &'a [u8], found: &mut [Option<Raw<'a>>]) -> bool {
        self.plain && read_flat(row, &self.names, found)
    }

    fn scan<'a>(&self, row: &'a [u8], found: &mut [Option<Raw<'a>>]) -> bool {
        found.fill(None);
        if !self.sorted.is_empty() {
            return self.search(row, &self.sorted, 0, found);
        }
        let scanned = each_member(row, |name, raw| {
            let name = name.bytes();
            if self.lengths & length_bit(&name) != 0 {
                for (wanted, slot) in self.names.iter().zip(&mut *found) {
                    if slot.is_none() && wanted.as_bytes() == &*name {
                        *slot = Some(raw);
                    }
                }
            }
        });
        if scanned.is_err() {
            found.fill(None);
        } else if self.dotted {
            for (name, slot) in self.names.iter().zip(found) {
                if slot.is_none() && name.contains('.') {
                    *slot = find(row, name.as_bytes());
                }
            }
        }
        scanned.is_ok()
    }

    /// Does [`find`] at once for the names at `places`, which are sorted and whose first `skip` bytes lead to `object`.
    fn search<'a>(
        &self,
        object: &'a [u8],
        places: &[usize],
        skip: usize,
        found: &mut [Option<Raw<'a>>],
    ) -> bool {
        let path = |place: usize| &self.names[place].as_bytes()[skip..];
        let mut members = Vec::new();
        if each_member(object, |name, raw| members.push((name.bytes(), raw))).is_err() {
            return false;
        }
        if self.dotted {
            members.sort_by_key(|(name, _)| Reverse(name.len()));
        }
        for (name, raw) in members {
            let places = &places[places.partition_point(|&place| path(place) < &*name)..];
            for &place in places.iter().take_while(|&&place| path(place) == &*name) {
                found[place].get_or_insert(raw);
            }
            if self.dotted && raw.0.starts_with(b"{") {
                let parent = [&name, &b"."[..]].concat();
                let places = &places[places.partition_point(|&place| path(place) < &*parent)..];
                let inside = &places[..places.partition_point(|&place| path(place).starts_with(&parent))];
                if !inside.is_empty() {
                    self.search(raw.0, inside, skip + parent.len(), found);
                }
            }
        }
        true
    }
}

#[inline]
fn read_flat<'a>(row: &'a [u8], names: &[impl AsRef<str>], found: &mut [Option<Raw<'a>>]) -> bool {
    // Without vectors, the scanner is the quicker.
    let cpu = Cpu::best();
    cpu.has_vectors() && cpu.run(FlatRow { row, names, found })
}

#[inline]
fn value_of(found: Option<Raw<'_>>, cast: Option<Cast>) -> Value<'_> {
    match cast {
        None => found.map_or(Value::Null, Raw::value),
        Some(cast) => cast.apply(&found.unwrap_or_default().value()),
    }
}

#[inline]
fn length_bit(name: &[u8]) -> u64 {
    1 << (name.len() % 64)
}

/// Follows `path` from the object `row`. Where its dots can be read in several ways, longer names win.
fn find<'a>(row: &'a [u8], path: &[u8]) -> Option<Raw<'a>> {
    let mut best: Option<(usize, Raw<'a>)> = None;
    each_member(row, |name, raw| {
        let name = name.bytes();
        if best.is_none_or(|(len, _)| len < name.len()) {
            let found = match path.strip_prefix(&*name) {
                Some([]) => Some(raw),
                Some([b'.', rest @ ..]) => find(raw.0, rest),
                _ => None,
            };
            best = found.map(|raw| (name.len(), raw)).or(best);
        }
    })
    .ok()?;
    best.map(|(_, raw)| raw)
}

/// The value of one field of `row`, by the rules of [`Fields`].
pub fn field<'a>(row: &'a [u8], name: &str) -> Value<'a> {
    let (name, cast) = Cast::split(name);
    value_of(raw_field(row, name), cast)
}

/// The JSON text of one field of `row`, or `None` if the row lacks the field.
#[inline]
pub fn raw_field<'a>(row: &'a [u8], name: &str) -> Option<Raw<'a>> {
    let mut found = [None];
    if is_plain(name) && read_flat(row, &[name], &mut found) { found[0] } else { find(row, name.as_bytes()) }
}

/// The name and JSON text of each field of `row` as it was written, or `None` if it is not an object.
pub fn members(row: &[u8]) -> Option<Vec<(Cow<'_, str>, Raw<'_>)>> {
    let mut members = Vec::new();
    each_member(row, |name, raw| {
        let text = Raw(name.quoted).text();
        members.push((text.unwrap_or_else(|| String::from_utf8_lossy(name.quoted)), raw));
    })
    .ok()?;
    Some(members)
}

/// The value that `row` is as JSON. One that is no JSON is text, or null if it is not UTF-8.
pub fn whole_value(row: &[u8]) -> Value<'_> {
    Raw::parse(row).map_or_else(|| str::from_utf8(row).map_or(Value::Null, Value::from), Raw::value)
}

/// Whether `row` is a JSON object, and so has fields.
#[inline]
pub fn is_object(row: &[u8]) -> bool {
    read_flat(row, &[""; 0], &mut []) || each_member(row, |_, _| {}).is_ok()
}

/// Whether two rows are the same bytes, or objects that differ only in the order of their fields.
///
/// ```
/// assert!(keyfold_rows::same_row(br#"{"a":1,"b":2}"#, br#"{"b":2,"a":1}"#));
/// assert!(!keyfold_rows::same_row(br#"{"a":1}"#, br#"{"a":1.0}"#));
/// ```
pub fn same_row(left: &[u8], right: &[u8]) -> bool {
    fn sorted(row: &[u8]) -> Option<Vec<(&[u8], Raw<'_>)>> {
        let mut members = Vec::with_capacity(32);
        each_member(row, |name, raw| members.push((name.quoted, raw))).ok()?;
        members.sort_by_key(|&(name, _)| name);
        Some(members)
    }
    left == right
        || (left.len() == right.len() && sorted(left).is_some_and(|left| Some(left) == sorted(right)))
}
