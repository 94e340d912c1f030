//! A table as a source, and the keys that a scan of it must read.

use std::collections::BTreeSet;
use std::sync::Arc;

use keyfold_formats::push_key_part;
use keyfold_index::KeyRange;
use keyfold_rows::{Expr, Filter, Op, Value};
use keyfold_table::{Overlay, Result, ScanColumn, ScanPart};

use super::member_tests::with_member_tests;

/// Each further column of a key multiplies the keys to read. It is not used if they would then be more than this.
const MOST_KEYS: usize = 4096;
/// To look up one of a join's values costs about as much as to scan this many rows.
const ROWS_PER_LOOKUP: u64 = 256;

/// One column of a primary key.
#[derive(Clone, Debug)]
pub struct KeyColumn {
    /// The name of its field, with no cast.
    pub name: String,
    /// Whether it is declared an integer. Other numbers have many spellings, so their keys cannot be foreseen.
    pub is_integer: bool,
    /// Whether it is declared text.
    pub is_text: bool,
}

const ASSUMED_ROWS: f64 = 1e6;

/// A column, and the only values in it that are of use.
pub(crate) type Listed<'a> = (&'a ScanColumn, &'a [Value<'static>]);

#[derive(Clone, Debug)]
pub(crate) struct TableSource {
    pub(crate) rows: Overlay,
    /// Empty if there is no primary key to rely on.
    pub(super) key: Arc<[KeyColumn]>,
    pub(super) guards_dates: bool,
    pub(super) assumes_statistics: bool,
    /// The only keys to read, if they have been worked out already.
    only: Option<Arc<[KeyRange]>>,
}

impl TableSource {
    pub(crate) fn new(rows: Overlay) -> Self {
        Self { rows, key: Arc::default(), guards_dates: false, assumes_statistics: false, only: None }
    }

    /// The same table, of which a scan reads only `keys`.
    pub(crate) fn only(&self, keys: &BTreeSet<Vec<u8>>) -> Self {
        Self { only: Some(keys.iter().map(KeyRange::only).collect()), ..self.clone() }
    }

    pub(super) fn estimate(&self, filter: &Filter) -> Result<f64> {
        if self.assumes_statistics {
            return Ok(if filter.is_all() { ASSUMED_ROWS } else { ASSUMED_ROWS / 4.0 });
        }
        self.rows.estimate(filter, self.keys(filter, &[]).as_deref())
    }

    pub(super) fn distinct(&self, field: &str) -> Result<f64> {
        match &*self.key {
            [only] if only.name == field => Ok(self.estimate(&Filter::all())?.max(1.0)),
            _ if self.assumes_statistics => Ok(ASSUMED_ROWS / 10.0),
            _ => self.rows.distinct(field),
        }
    }

    pub(super) fn access_path(&self, filter: &Filter) -> Result<String> {
        let filter = &*with_member_tests(filter, &self.rows);
        let keys = self.keys(filter, &[]);
        Ok(match (self.rows.index_for(filter, keys.as_deref())?, keys) {
            (Some(index), _) => format!(", by index {index}"),
            (None, Some(_)) => ", by key".into(),
            (None, None) if keyfold_table::Scan::from(filter.clone()).key_range() != KeyRange::all() => {
                ", by key range".into()
            }
            (None, None) => String::new(),
        })
    }

    /// The rows that pass `filter`, in about so many `parts`. It may leave out those that have no `listed` value.
    pub(crate) fn parts(
        &self,
        filter: &Filter,
        listed: &[Listed<'_>],
        parts: usize,
    ) -> Result<Vec<ScanPart>> {
        let filter = &*with_member_tests(filter, &self.rows);
        let most = self.rows.size() / ROWS_PER_LOOKUP;
        let mut listed =
            Vec::from_iter(listed.iter().copied().filter(|(_, values)| values.len() as u64 <= most));
        listed.sort_by_key(|(_, values)| values.len());
        let keys = self.keys(filter, &listed);
        for (column, values) in listed.iter().filter(|_| keys.is_none()) {
            // A filter does not compare arrays and objects as a join does.
            let are_plain = || !values.iter().any(|value| matches!(value, Value::Json(_)));
            if let Some(field) = column.as_field().filter(|field| self.rows.is_indexed(field) && are_plain())
            {
                let test = Expr::In(Expr::field(field).into(), values.iter().cloned().collect());
                let narrowed = filter.clone().and(Filter::from_expr(test));
                if self.rows.index_for(&narrowed, None)?.is_some() {
                    return self.rows.scan_parts(&narrowed, None, parts);
                }
            }
        }
        self.rows.scan_parts(filter, keys.as_deref(), parts)
    }

    pub(crate) fn has_only_text_keys(&self) -> Result<bool> {
        Ok(!self.key.is_empty() || self.rows.has_only_text_keys()?)
    }

    /// Whether equalities in `filter` tell which keys to read.
    pub(crate) fn knows_keys(&self, filter: &Filter) -> bool {
        self.keys(filter, &[]).is_some()
    }

    /// Rising ranges that hold every row that passes `filter` and has the `listed` values, if equalities tell them.
    fn keys(&self, filter: &Filter, listed: &[Listed<'_>]) -> Option<Arc<[KeyRange]>> {
        if self.only.is_some() {
            return self.only.clone();
        }
        let values_of = |column: ScanColumn| {
            let lists =
                listed.iter().filter(|(own, _)| **own == column).map(|(_, values)| Vec::from_iter(*values));
            lists.chain(allowed_values(filter.expr(), &column)).min_by_key(Vec::len)
        };
        if let Some(keys) = values_of(ScanColumn::Key).and_then(|values| spellings(&values, false)) {
            return Some(keys.iter().map(KeyRange::only).collect());
        }
        let (mut prefixes, mut known) = (BTreeSet::from([Vec::new()]), 0);
        for column in &*self.key {
            let values = values_of(ScanColumn::Field(column.name.clone()));
            let parts = values.and_then(|values| spellings(&values, column.is_integer));
            let Some(parts) = parts.filter(|parts| known == 0 || parts.len() * prefixes.len() <= MOST_KEYS)
            else {
                break;
            };
            let longer = |(prefix, part): (&Vec<u8>, &Vec<u8>)| {
                let mut key = prefix.clone();
                push_key_part(&mut key, part, known, self.key.len());
                key
            };
            prefixes = prefixes
                .iter()
                .flat_map(|prefix| parts.iter().map(move |part| (prefix, part)))
                .map(longer)
                .collect();
            known += 1;
        }
        let range = |key: Vec<u8>| match known == self.key.len() {
            true => KeyRange::only(key),
            false => KeyRange::prefix([&key[..], b"/"].concat()),
        };
        let mut ranges = Vec::from_iter(prefixes.into_iter().map(range));
        ranges.sort_by(|left, right| left.start().cmp(right.start()));
        (known > 0).then(|| ranges.into())
    }
}

/// How `values` are written in keys, unless one has many spellings.
fn spellings(values: &[&Value<'static>], is_integer: bool) -> Option<BTreeSet<Vec<u8>>> {
    let spell = |value: &&Value<'_>| match value {
        Value::Text(text) => Some(text.as_bytes().to_vec()),
        Value::Number(number) if is_integer => Some(number.as_i64()?.to_string().into_bytes()),
        _ => None,
    };
    values.iter().filter(|value| !value.is_null()).map(spell).collect()
}

/// Values of which `column` equals one in each row that passes `condition`.
fn allowed_values<'a>(condition: &'a Expr, column: &ScanColumn) -> Option<Vec<&'a Value<'static>>> {
    let is_column = |expr: &Expr| match expr {
        Expr::Field(field) => column.as_field() == Some(field.name()),
        _ => *expr == Expr::Key && *column == ScanColumn::Key,
    };
    match condition {
        Expr::And(all) => all.iter().filter_map(|it| allowed_values(it, column)).min_by_key(Vec::len),
        Expr::Or(any) => {
            Some(any.iter().map(|it| allowed_values(it, column)).collect::<Option<Vec<_>>>()?.concat())
        }
        Expr::In(subject, set) if is_column(subject) => Some(set.values().iter().collect()),
        Expr::Compare(subject, Op::Eq, other) | Expr::Compare(other, Op::Eq, subject)
            if is_column(subject) =>
        {
            other.as_literal().filter(|value| !value.is_null()).map(|value| vec![value])
        }
        _ => None,
    }
}
