//! Which table or view a name stands for.

use keyfold_formats::{listed, quoted};
use keyfold_rows::sql::ast::Ident;
use keyfold_rows::sql::nearest;
use keyfold_table::{Error, ErrorKind, Result};

use super::run::Run;
use crate::names::table_names;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Named {
    pub(super) name: String,
    pub(super) is_view: bool,
}

impl Named {
    pub(super) fn kind(&self) -> &'static str {
        if self.is_view { "view" } else { "table" }
    }

    pub(super) fn is_materialized(&self, run: &Run<'_>) -> bool {
        self.is_view && run.store.catalogue().stored_id(&self.name, run.asked).is_some()
    }
}

/// The one of `names` that `wanted` stands for: the one that is spelled so, or unless it is quoted, the one that
/// differs only in letter case.
pub(super) fn pick<'a>(
    wanted: &Ident,
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<Option<&'a str>> {
    let exact = names.clone().find(|name| *name == wanted.value);
    if exact.is_some() || wanted.quote_style.is_some() {
        return Ok(exact);
    }
    let folded = wanted.value.to_lowercase();
    match Vec::from_iter(names.filter(|name| name.to_lowercase() == folded))[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        ref several => Err(Error::invalid(format!(
            "{} could be any of {}: write one in double quotes",
            wanted.value,
            listed(several)
        ))),
    }
}

/// What to add to an error about `wanted`, which is none of `names`.
pub(super) fn suggestion<'a>(wanted: &Ident, names: impl IntoIterator<Item = &'a str>) -> String {
    nearest(&wanted.value, names).map_or(String::new(), |name| format!("; did you mean {}?", quoted(name)))
}

/// Every table and view, in order.
pub(super) fn all(run: &Run<'_>) -> Result<Vec<Named>> {
    let views =
        run.store.catalogue().view_names(run.asked)?.into_iter().map(|name| Named { name, is_view: true });
    let mut all = Vec::from_iter(views);
    all.extend(table_names(&**run.store.logs())?.into_iter().map(|name| Named { name, is_view: false }));
    all.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(all)
}

pub(super) fn find(run: &Run<'_>, wanted: &Ident) -> Result<Option<Named>> {
    let all = all(run)?;
    let name = pick(wanted, all.iter().map(|named| &*named.name))?;
    Ok(all.iter().find(|named| Some(&*named.name) == name).cloned())
}

/// The same, with no listing for a name that is spelled exactly. It may give a table that has just been dropped.
pub(super) fn find_quickly(run: &Run<'_>, wanted: &Ident) -> Result<Option<Named>> {
    let name = &wanted.value;
    let Ok(table) = run.store.table(name) else { return Ok(None) };
    let is_view = run.store.catalogue().has_view(name, run.asked)?;
    if is_view || table.live_if_any()?.is_some() {
        return Ok(Some(Named { name: name.clone(), is_view }));
    }
    if wanted.quote_style.is_some() { Ok(None) } else { find(run, wanted) }
}

/// The table that `wanted` stands for, or `None` if it `may_be_missing` and is.
pub(super) fn table(run: &Run<'_>, wanted: &Ident, may_be_missing: bool) -> Result<Option<String>> {
    match find(run, wanted)? {
        Some(Named { name, is_view: false }) => Ok(Some(name)),
        Some(Named { name, .. }) => Err(not_a_table(run, &name, wanted)),
        None if may_be_missing => Ok(None),
        None => Err(missing(run, "table", wanted)),
    }
}

/// The same, or a materialized view.
pub(super) fn indexable(run: &Run<'_>, wanted: &Ident, may_be_missing: bool) -> Result<Option<String>> {
    match find(run, wanted)? {
        Some(named) if named.is_materialized(run) && run.store.stores_views() => Ok(Some(named.name)),
        _ => table(run, wanted, may_be_missing),
    }
}

pub(super) fn not_a_table(run: &Run<'_>, view: &str, wanted: &Ident) -> Error {
    run.invalid(format_args!("{view:?} is a view, not a table"), wanted.span)
}

/// The error for a name that stands for nothing. `kind` is what it should have been.
pub(super) fn missing(run: &Run<'_>, kind: &str, wanted: &Ident) -> Error {
    let all = all(run).unwrap_or_default();
    let hint = suggestion(wanted, all.iter().map(|named| &*named.name));
    let error = run.invalid(format_args!("there is no {kind} {}{hint}", quoted(&wanted.value)), wanted.span);
    Error::new(ErrorKind::NotFound, error)
}

pub(super) fn taken(run: &Run<'_>, by: &Named, wanted: &Ident) -> Error {
    let error = run.invalid(format_args!("there is a {} {:?} already", by.kind(), by.name), wanted.span);
    Error::new(ErrorKind::AlreadyExists, error)
}
