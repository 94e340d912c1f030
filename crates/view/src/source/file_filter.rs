//! Binds the SQL of a group's filter to the records of a file.

use std::cell::RefCell;
use std::time::SystemTime;

use keyfold_formats::{DataFile, FieldScan, FileError, Record};
use keyfold_rows::{DeclaredFields, Filter, FilterError, KnownRows};
use keyfold_runtime::{check_cancelled, cores};
use keyfold_table::{Error, Result};

use super::file::{file_error, settle};

/// `filter` as it reads on `file`. A scan of a file leaves out the records that cannot be evaluated, so this fails at the
/// first of those.
pub(super) fn bind_to_file(filter: &Filter, file: &mut DataFile) -> Result<Filter> {
    if !filter.can_fail() {
        return Ok(filter.clone());
    }
    let records = Records { names: file.names(), file: file.into() };
    records.settle(&FieldScan::new(&[""; 0], &Filter::all()))?;
    let bound = filter.bind_sql(&DeclaredFields::default(), &records, Some(SystemTime::now()))?;
    if bound.can_fail() {
        records.settle(&FieldScan::new(&[""; 0], &bound))?;
        records.visit(|record| {
            match bound.try_matches(record.key, record.value).map_err(|error| *error) {
                Err(FilterError::Row { cause, .. }) => {
                    let file = records.file.borrow();
                    let (name, place) = (file.name(), file.place(record.offset));
                    Err(Error::invalid(format!("the filter fails on {name}, {place}: {cause}")))
                }
                _ => Ok(true),
            }
        })?;
    }
    Ok(bound)
}

struct Records<'a> {
    file: RefCell<&'a mut DataFile>,
    names: Vec<String>,
}

impl Records<'_> {
    /// Settles only the types that `scan` needs, since another column may be ambiguous. One pass serves every call.
    fn settle(&self, scan: &FieldScan) -> Result<()> {
        settle(&mut self.file.borrow_mut(), scan, &self.names)
    }

    /// Gives `visit` each record until it returns false.
    fn visit(&self, mut visit: impl FnMut(Record<'_>) -> Result<bool>) -> Result<()> {
        let read = self.file.borrow().each_record(&[], |record| {
            let goes_on = check_cancelled().map_err(Error::from).and_then(|()| visit(record));
            if matches!(goes_on, Ok(true)) { Ok(()) } else { Err(Stop(goes_on.map(drop))) }
        });
        read.or_else(|Stop(outcome)| outcome)
    }

    /// Searches on every core, and parses only the fields of `filter`.
    fn has_match(&self, filter: &Filter) -> Result<bool> {
        let mut scan = FieldScan::new(&[""; 0], filter);
        let read = self.file.borrow().scan_step(&mut scan, &mut vec![(); cores()], |(), _| Err(Stop(Ok(()))));
        read.map_or_else(|Stop(outcome)| outcome.map(|()| true), |()| Ok(false))
    }
}

struct Stop(Result<()>);

impl From<FileError> for Stop {
    fn from(error: FileError) -> Self {
        Self(Err(file_error(error)))
    }
}

impl KnownRows for Records<'_> {
    type Error = Error;

    fn show(&self, filter: &Filter, see: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        if !filter.is_all() && !self.has_match(filter)? {
            return Ok(());
        }
        self.visit(|record| Ok(!filter.matches(record.key, record.value) || see(record.value)))
    }

    fn prepare(&self, name: &str) -> Result<()> {
        self.settle(&FieldScan::new(&[name], &Filter::all()))
    }

    fn spelling<'a>(&'a self, name: &'a str) -> &'a str {
        let file = self.file.borrow();
        let spelled = file.spelling(name);
        self.names.iter().find(|own| *own == spelled).map_or(name, String::as_str)
    }
}
