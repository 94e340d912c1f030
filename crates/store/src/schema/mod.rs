//! A table's declared columns and primary key, and the check of a row against them.

mod batch;
mod column;
mod make;
mod types;

use foldhash::HashMap;
use keyfold_formats::{check_key, listed, push_key_part, quoted};
use keyfold_rows::parse::each_member;
use keyfold_rows::{DeclaredFields, Raw};
use keyfold_table::{Error, Result};
use smallvec::{SmallVec, smallvec};

pub use self::column::{Column, ColumnDefault};
pub(crate) use self::make::{Now, default_of, generated_key_prefix};
pub use self::types::ColumnType;

const MAX_COLUMNS: usize = 1600;
const MAX_KEY_COLUMNS: usize = 32;

/// The value of each column in one row, in the order of the declaration.
type Cells<'a> = SmallVec<[Option<Raw<'a>>; 24]>;

/// The columns that every row of a declared table has, and those that make its key.
///
/// ```
/// use keyfold_store::Schema;
///
/// let schema = Schema::parse(["sku text", "qty integer not null"], ["sku"])?;
/// assert!(schema.check(b"A1", br#"{"sku":"A1","qty":5}"#).is_ok());
/// assert!(schema.check(b"A1", br#"{"sku":"A1","qty":"five"}"#).is_err());
/// # Ok::<(), keyfold_table::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    columns: Vec<Column>,
    /// The places of the key's columns.
    key: Vec<usize>,
    places: HashMap<Vec<u8>, usize>,
}

impl Schema {
    /// Checks a declaration. The columns named in `key` become not null. With no `key`, a row may have any.
    pub fn new(
        columns: impl IntoIterator<Item = Column>,
        key: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        let mut schema =
            Self { columns: Vec::from_iter(columns), key: Vec::new(), places: HashMap::default() };
        if !(1..=MAX_COLUMNS).contains(&schema.columns.len()) {
            return Err(Error::invalid(format!("a declared table has 1 to {MAX_COLUMNS} columns")));
        }
        let mut folded = HashMap::default();
        for (place, Column { name, .. }) in schema.columns.iter().enumerate() {
            if let Some(other) = folded.insert(name.to_lowercase(), name) {
                return Err(Error::invalid(match other == name {
                    true => format!("the column {} is declared twice", quoted(name)),
                    false => format!(
                        "the columns {} and {} differ only in letter case",
                        quoted(other),
                        quoted(name)
                    ),
                }));
            }
            schema.places.insert(name.clone().into(), place);
        }
        key.into_iter().try_for_each(|name| schema.add_to_key(name.as_ref()))?;
        schema.columns.iter().try_for_each(Column::check_declaration)?;
        Ok(schema)
    }

    /// The same, from each [`Column`]'s text.
    pub fn parse(
        columns: impl IntoIterator<Item = impl AsRef<str>>,
        key: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        Self::new(columns.into_iter().map(|text| text.as_ref().parse()).collect::<Result<Vec<_>>>()?, key)
    }

    fn add_to_key(&mut self, name: &str) -> Result<()> {
        let cause = match self.places.get(name.as_bytes()).map(|&place| (place, self.columns[place].kind)) {
            None => format!("the columns are {}", self.listed_names()),
            Some((place, _)) if self.key.contains(&place) => "it is in the key already".into(),
            Some(_) if self.key.len() == MAX_KEY_COLUMNS => {
                format!("a key has at most {MAX_KEY_COLUMNS} columns")
            }
            Some((_, kind @ (ColumnType::Real | ColumnType::Double | ColumnType::Json))) => {
                format!("it is {kind}")
            }
            Some((place, _)) => {
                self.columns[place].is_nullable = false;
                self.key.push(place);
                return Ok(());
            }
        };
        Err(Error::invalid(format!("{} cannot be in the primary key: {cause}", quoted(name))))
    }

    /// The same, with one more column.
    pub fn with_column(&self, column: Column) -> Result<Self> {
        Self::new(self.columns.iter().cloned().chain([column]), self.key())
    }

    /// The same, without the column `name`, which must not be in the primary key or the only one.
    pub fn without_column(&self, name: &str) -> Result<Self> {
        let cause = match self.places.get(name.as_bytes()) {
            None => format!("the columns are {}", self.listed_names()),
            Some(place) if self.key.contains(place) => "it is in the primary key".into(),
            Some(_) if self.columns.len() == 1 => "it is the only one; remove the declaration instead".into(),
            Some(_) => {
                return Self::new(
                    self.columns.iter().filter(|column| column.name != name).cloned(),
                    self.key(),
                );
            }
        };
        Err(Error::invalid(format!("cannot drop the column {}: {cause}", quoted(name))))
    }

    /// Its columns, in order.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Its columns, as queries read them.
    pub fn fields(&self) -> DeclaredFields {
        DeclaredFields::new(self.columns.iter().map(|column| (column.name.clone(), column.kind.field_kind())))
    }

    /// The names of the primary key's columns, in order.
    pub fn key(&self) -> impl ExactSizeIterator<Item = &str> {
        self.key.iter().map(|&place| &*self.columns[place].name)
    }

    /// Refuses a row that does not fit, and names its key, the column and the cause.
    pub fn check(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let checked = self.cells(value).and_then(|cells| {
            self.check_cells(&cells)?;
            let mut due = Vec::with_capacity(key.len());
            match self.write_key(|place| cells[place].unwrap_or_default(), &mut due)? {
                true if due != key => {
                    let columns = listed(&Vec::from_iter(self.key()));
                    Err(format!("the primary key is {columns}, so this row's key must be {}", quoted(due)))
                }
                _ => Ok(()),
            }
        });
        checked.map_err(|cause| Error::invalid(format!("the row {} does not fit: {cause}", quoted(key))))
    }

    fn cells<'a>(&self, row: &'a [u8]) -> Result<Cells<'a>, String> {
        let (mut cells, mut next, mut fault): (Cells<'a>, _, _) =
            (smallvec![None; self.columns.len()], 0, None);
        let scanned = each_member(row, |name, value| {
            let name = name.bytes();
            // Most rows have their fields in the order of the declaration.
            let place = match self.columns.get(next) {
                Some(column) if column.name.as_bytes() == &*name => Some(next),
                _ => self.places.get(&*name).copied(),
            };
            match place {
                Some(place) if cells[place].replace(value).is_none() => next = place + 1,
                _ => _ = fault.get_or_insert((name, place.is_some())),
            }
        });
        match (scanned, fault) {
            (Err(_), _) => Err("its value is not a JSON object".into()),
            (_, Some((name, true))) => Err(format!("it has the column {} twice", quoted(name))),
            (_, Some((name, false))) => Err(format!(
                "no column {} is declared; the columns are {}",
                quoted(name),
                self.listed_names()
            )),
            (_, None) => Ok(cells),
        }
    }

    fn check_cells(&self, cells: &Cells<'_>) -> Result<(), String> {
        self.columns.iter().zip(cells).try_for_each(|(column, cell)| {
            let checked = match cell {
                Some(value) => column.check(*value),
                None if column.is_nullable => Ok(()),
                None if column.default.is_none() => Err("it is missing, and is declared not null".into()),
                None => Err(
                    "it is missing, and is declared not null. A value is stored as it is put, so only an \
                             import fills in the default"
                        .into(),
                ),
            };
            checked.map_err(|cause| in_column(column, &cause))
        })
    }

    /// Appends the key of a row, given the value at each place. Returns false if there is no primary key.
    fn write_key<'a>(&self, cell: impl Fn(usize) -> Raw<'a>, key: &mut Vec<u8>) -> Result<bool, String> {
        for (index, &place) in self.key.iter().enumerate() {
            let (column, value) = (&self.columns[place], cell(place));
            if value.is_null() {
                key.clear();
                return Err(in_column(column, "it is null, and is in the primary key"));
            }
            let part = column.kind.key_part(value);
            // Otherwise 1 and 1.0 would be two rows with equal keys.
            let is_plain = || *part != *b"-0" && !part.iter().any(|byte| b".eE".contains(byte));
            if column.kind.integer_bits().is_some() && !is_plain() {
                return Err(in_column(column, "an integer in the primary key is written in plain digits"));
            }
            push_key_part(key, &part, index, self.key.len());
        }
        check_key(key, self.key.len()).map_err(|_| {
            format!("the primary key {} is blank, or too long for a key", listed(&Vec::from_iter(self.key())))
        })?;
        Ok(!self.key.is_empty())
    }

    fn listed_names(&self) -> String {
        listed(&Vec::from_iter(self.columns.iter().map(|column| &column.name)))
    }
}

fn in_column(column: &Column, cause: &str) -> String {
    format!("column {}: {cause}", quoted(&column.name))
}
