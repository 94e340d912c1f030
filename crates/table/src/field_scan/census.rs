//! Which fields the rows of a table have, and which kinds of value. The answers are exact.
//!
//! A run of columns lists what each of its blocks may hold, hidden rows included. Rows are read only from the blocks
//! that may hold something new, to see whether a visible one does.

use std::collections::BTreeSet;
use std::sync::Arc;

use keyfold_columns::FieldKinds;
use keyfold_index::{Direction, KeyRange};
use keyfold_rows::{Cast, Filter, Kinds, Value, members};
use keyfold_runtime::check_cancelled;

use super::block_rows::{BlockRows, PlacedBlock};
use super::column::ScanColumn;
use super::overlay::Overlay;
use super::part::{ScanPart, whole_rows};
use super::scanner::FieldScanner;
use crate::matches::{KEYS_BETWEEN_CHECKS, Matches};
use crate::{Error, ErrorKind, Result, RowSource, Scan, entry};

/// So many rows are looked at first, which answers most questions.
const FIRST_ROWS: usize = 8;
/// The most fields that can be listed.
const MAX_LISTED_FIELDS: usize = 100_000;

/// Collects the names of top-level fields: those of the first row in their order, and then the others by name.
#[derive(Debug, Default)]
pub struct FieldNames {
    first: Vec<String>,
    all: BTreeSet<String>,
    /// As they were written in the last row, since the next most likely has the same.
    last: Vec<Vec<u8>>,
    has_rows: bool,
}

impl FieldNames {
    /// The same as if it had taken in a first row with `names`.
    pub fn starting_with(names: Vec<String>) -> Self {
        let mut all = BTreeSet::new();
        let first = names.into_iter().filter(|name| all.insert(name.clone())).collect();
        Self { first, all, last: Vec::new(), has_rows: true }
    }

    /// Takes in the names of `row`. It fails if there are too many in all.
    pub fn add(&mut self, row: &[u8]) -> Result<()> {
        let (mut last, mut is_known) = (self.last.iter(), true);
        let _is_object = keyfold_rows::parse::each_member(row, |name, _| {
            is_known = is_known && last.next().is_some_and(|known| **known == *name.bytes());
        });
        if !is_known {
            self.last.clear();
            for (name, _) in members(row).unwrap_or_default() {
                self.last.push(name.as_bytes().into());
                if !self.all.contains(&*name) {
                    self.first.extend((!self.has_rows).then(|| name.to_string()));
                    self.all.insert(name.into());
                }
            }
        }
        self.has_rows = true;
        self.check()
    }

    /// Takes in the names of the objects in the first `len` rows of `column`.
    pub fn add_objects(&mut self, column: keyfold_rows::Column<'_>, len: usize) -> Result<()> {
        (0..len).try_for_each(|row| match column.value(row) {
            Value::Json(text) => self.add(text.as_bytes()),
            _ => Ok(()),
        })
    }

    /// Takes in the names that `later` has collected.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.all.extend(later.all);
        self.check()
    }

    fn check(&self) -> Result<()> {
        if self.all.len() <= MAX_LISTED_FIELDS {
            return Ok(());
        }
        let message = format!("the rows have more than {MAX_LISTED_FIELDS} different fields; use _value");
        Err(Error::new(ErrorKind::Limit, message))
    }

    /// The names.
    pub fn finish(mut self) -> Vec<String> {
        for name in &self.first {
            self.all.remove(name);
        }
        self.first.into_iter().chain(self.all).collect()
    }
}

/// Something that is looked for in rows.
trait Search {
    /// Looks at a row. False if nothing more is wanted.
    fn see(&mut self, row: &[u8]) -> Result<bool>;

    /// Whether rows with at most these fields may hold something that is wanted.
    fn wants(&self, fields: &FieldKinds) -> bool;
}

impl Search for FieldNames {
    fn see(&mut self, row: &[u8]) -> Result<bool> {
        self.add(row).map(|()| true)
    }

    fn wants(&self, fields: &FieldKinds) -> bool {
        fields.keys().any(|name| !self.all.contains(name))
    }
}

struct NameSearch<'a> {
    name: &'a str,
    is_found: bool,
}

impl Search for NameSearch<'_> {
    fn see(&mut self, row: &[u8]) -> Result<bool> {
        self.is_found |= has_member(row, self.name);
        Ok(!self.is_found)
    }

    fn wants(&self, fields: &FieldKinds) -> bool {
        !self.is_found && fields.contains_key(self.name)
    }
}

/// Whether `row` has a top-level field of just this name.
fn has_member(row: &[u8], name: &str) -> bool {
    members(row).is_some_and(|members| members.iter().any(|(own, _)| own == name))
}

impl Overlay {
    /// Whether it has no rows.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.first_rows(1)?.is_empty())
    }

    /// Whether any row has a top-level field of just this name. It is quick if one of the first rows has.
    pub fn has_field(&self, name: &str) -> Result<bool> {
        if let Some(fields) = &self.statistics().fields {
            return Ok(fields.iter().any(|field| field == name));
        }
        let mut search = NameSearch { name, is_found: false };
        self.search(&mut search).map(|()| search.is_found)
    }

    /// The top-level fields that any row has: those of the first row in their order, and then the others by name.
    pub fn fields(&self) -> Result<Vec<String>> {
        if let Some(fields) = &self.statistics().fields {
            return Ok(fields.clone());
        }
        let mut names = FieldNames::default();
        self.search(&mut names)?;
        Ok(self.statistics().fields.insert(names.finish()).clone())
    }

    /// The names that the objects in `field` have. It reads that field of every row.
    pub fn member_names(&self, field: &str) -> Result<Vec<String>> {
        let mut scanner = FieldScanner::new(self, &Filter::all(), &[ScanColumn::Field(field.into())]);
        let mut names = FieldNames::default();
        for mut part in self.scan_parts(&Filter::all(), None, 1)? {
            while scanner.step(&mut part, &mut |batch| names.add_objects(batch.columns[0], batch.len))? {}
        }
        Ok(names.finish())
    }

    /// Kinds of value that `field` has. They are all of them, unless one is `wanted`.
    pub fn kinds(&self, field: &str, wanted: Kinds) -> Result<Kinds> {
        if let Some(kinds) = self.statistics().kinds.get(&field.into()) {
            return Ok(kinds);
        }
        let of_row = |row: &Vec<u8>| Kinds::of(&keyfold_rows::field(row, field));
        let mut kinds = self.first_rows(FIRST_ROWS)?.iter().map(of_row).fold(Kinds::NONE, |all, it| all | it);
        if kinds.intersects(wanted) {
            return Ok(kinds);
        }
        let mut scanner = FieldScanner::new(self, &Filter::all(), &[ScanColumn::Field(field.into())]);
        let mut read = |mut part: ScanPart, kinds: &mut Kinds| {
            while !kinds.intersects(wanted)
                && scanner.step(&mut part, &mut |batch| {
                    *kinds = *kinds | kinds_in(batch.columns[0], batch.len);
                    Ok(())
                })?
            {}
            Result::<()>::Ok(())
        };
        read(ScanPart::of_writes(vec![KeyRange::all()], 0), &mut kinds)?;
        read(ScanPart::of_whole_rows(vec![KeyRange::all()], 0), &mut kinds)?;
        let is_listed = !field.contains('.') && Cast::split(field).1.is_none();
        self.each_block(|run, block, fields| {
            let listed =
                fields.filter(|_| is_listed).map(|fields| fields.get(field).copied().unwrap_or_default());
            if kinds | listed.unwrap_or(Kinds::ALL) != kinds {
                read(ScanPart::of_block(run, block, None), &mut kinds)?;
            }
            Ok(!kinds.intersects(wanted))
        })?;
        Ok(if kinds.intersects(wanted) { kinds } else { self.statistics().kinds.keep(field.into(), kinds) })
    }

    /// True only if every key is UTF-8. The key of a hidden row may make it false.
    pub fn has_only_text_keys(&self) -> Result<bool> {
        if let Some(known) = self.statistics().has_only_text_keys {
            return Ok(known);
        }
        let mut is_text = self.writes.keys().all(|key| str::from_utf8(key).is_ok());
        if let Some(snapshot) = &self.snapshot {
            let damage = |cause| snapshot.damage(cause);
            let mut cursor = snapshot.layers().rows().cursor(&KeyRange::all(), Direction::Forward);
            while is_text && cursor.advance().map_err(damage)? {
                is_text = str::from_utf8(cursor.key()).is_ok();
            }
            for run in snapshot.layers().columns() {
                check_cancelled()?;
                is_text = is_text && run.has_only_text_keys().map_err(damage)?;
            }
        }
        Ok(*self.statistics().has_only_text_keys.insert(is_text))
    }

    /// The values of the first `count` rows.
    fn first_rows(&self, count: usize) -> Result<Vec<Vec<u8>>> {
        let written =
            self.writes.iter().filter_map(|(key, value)| Some((key.to_vec(), value.as_ref()?.to_vec())));
        let mut rows = Vec::from_iter(written.take(count));
        if let Some(snapshot) = &self.snapshot {
            let (mut stored, most) =
                (Matches::new(snapshot, &Scan::all(), &KeyRange::all()), rows.len() + count);
            while rows.len() < most
                && let Some((key, value)) = stored.next_row()?
            {
                rows.extend((!self.is_written(key)).then(|| (key.into(), value.into())));
            }
        }
        rows.sort();
        Ok(rows.into_iter().take(count).map(|(_, value)| value).collect())
    }

    /// Shows `search` the first row first, and then every row that may hold what it wants.
    fn search(&self, search: &mut impl Search) -> Result<()> {
        let first = self.first_rows(FIRST_ROWS)?;
        let written = self.writes.values().flatten().map(|value| &value[..]);
        for (passed, row) in (1..).zip(first.iter().map(Vec::as_slice).chain(written)) {
            if !search.see(row)? {
                return Ok(());
            } else if passed % u64::from(KEYS_BETWEEN_CHECKS) == 0 {
                check_cancelled()?;
            }
        }
        let Some(snapshot) = &self.snapshot else { return Ok(()) };
        snapshot.source().memory.record_scan();
        let mut rows = whole_rows(snapshot, &Filter::all(), &KeyRange::all());
        while let Some((key, row)) = rows.next_row()? {
            if !self.is_written(key) && !search.see(row)? {
                return Ok(());
            }
        }
        let (mut rows, mut unwanted, damage) = (BlockRows::default(), None, |cause| snapshot.damage(cause));
        self.each_block(|at, number, fields| {
            // Neighbours share their list.
            if fields.is_some_and(|fields| unwanted == Some(Arc::as_ptr(fields)) || !search.wants(fields)) {
                unwanted = fields.map(Arc::as_ptr);
                return Ok(true);
            }
            let run = &snapshot.layers().columns()[at];
            let placed = PlacedBlock { snapshot, run: at, number, block: run.block(number).map_err(damage)? };
            rows.find(self, &placed, &[KeyRange::all()], None)?;
            let mut goes_on = Ok(true);
            let mut see = |_: &[u8], stored: &[u8]| {
                if let (Ok(true), Some(row)) = (&goes_on, entry::unexpired(stored, snapshot.horizon())) {
                    goes_on = search.see(row.value);
                }
            };
            run.for_each_entry(number, &rows.shredded, &mut see).map_err(damage)?;
            run.for_each_entry(number, &rows.others, &mut see).map_err(damage)?;
            goes_on
        })
    }

    /// Gives `visit` the place of each block of columns, and its fields if they are listed, for as long as it says so.
    fn each_block(
        &self,
        mut visit: impl FnMut(usize, usize, Option<&Arc<FieldKinds>>) -> Result<bool>,
    ) -> Result<()> {
        let Some(snapshot) = &self.snapshot else { return Ok(()) };
        for (at, run) in snapshot.layers().columns().iter().enumerate() {
            for block in 0..run.block_count() {
                check_cancelled()?;
                let fields = run.fields_in(block, |stored| entry::row(stored).map(|row| row.value));
                if !visit(at, block, fields.map_err(|cause| snapshot.damage(cause))?)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// The kinds of value in the first `len` rows of `column`.
pub fn kinds_in(column: keyfold_rows::Column<'_>, len: usize) -> Kinds {
    match column {
        keyfold_rows::Column::Values(values) => {
            values[..len].iter().fold(Kinds::NONE, |all, it| all | Kinds::of(it))
        }
        _ => Kinds::of(
            &(0..len).find(|&row| !column.is_null(row)).map_or(Value::Null, |row| column.value(row)),
        ),
    }
}
