//! Refuses a first result that looks meant for another table.

use std::collections::BTreeSet;

use keyfold_formats::listed;
use keyfold_message::{Setting, message};
use keyfold_rows::{members, same_row};
use keyfold_table::{Error, ErrorKind, Result};

use super::claims::Claims;
use super::comparison::{Difference, compare};
use crate::Table;

/// Rows that are used as maps can have any number of fields.
const MOST_NAMED: usize = 10;

/// The table, and the result that would replace its rows.
pub(super) struct Guard<'a> {
    pub(super) table: &'a Table,
    pub(super) is_declared: bool,
    /// The query's columns.
    pub(super) columns: &'a [String],
    pub(super) claims: &'a Claims,
    /// Which rows are left out and why, if any are.
    pub(super) left_out: Option<String>,
}

impl Guard<'_> {
    /// Fails if most rows would go, or a field would. It names every cause, since one setting allows them all.
    pub(super) fn check(&self) -> Result<()> {
        let (mut fields, mut has_plain_values) = (BTreeSet::new(), false);
        let summary = compare(self.table, self.claims, |Difference { held, wanted, .. }| {
            let Some(held) = held else { return Ok(()) };
            let Some(held) = members(held) else {
                has_plain_values |= wanted.is_some();
                return Ok(());
            };
            for (name, value) in held {
                let is_given = self.columns.iter().any(|column| *column == name);
                if !is_given && fields.len() < MOST_NAMED && self.is_lost(&name, value.as_bytes(), wanted) {
                    fields.insert(name.into_owned());
                }
            }
            Ok(())
        })?;

        let (removed, all) = (summary.removed, summary.removed + summary.changed + summary.unchanged);
        let removes_most = removed > 0 && summary.refuse_mass_removal().is_err();
        let noun = if fields.len() == 1 { "field" } else { "fields" };
        let fields = Vec::from_iter(fields);
        let losses = [
            removes_most.then(|| format!("remove {removed} of {all} rows")),
            (!fields.is_empty())
                .then(|| format!("drop the {noun} {}, which the query does not give", listed(&fields))),
            has_plain_values.then(|| "overwrite values that are not JSON objects".into()),
        ];
        let losses = Vec::from_iter(losses.into_iter().flatten()).join(" and ");
        if losses.is_empty() {
            return Ok(());
        }
        let cause = self.left_out.as_ref().filter(|_| removes_most);
        let (cause, remedy) =
            cause.map_or_else(Default::default, |cause| (format!("{cause}. So "), "mend those rows, or "));
        let table = self.table.name();
        let message = message!(
            "{cause}writing the result to {table:?} would {losses}. Nothing was written; {remedy}confirm with ",
            Setting::AllowMassRemoval,
            " if that is meant"
        );
        Err(Error::with_message(ErrorKind::Invalid, message))
    }

    /// Whether a field that the query does not give is lost when its row becomes `wanted`.
    fn is_lost(&self, name: &str, value: &[u8], wanted: Option<&[u8]>) -> bool {
        if !self.is_declared {
            return true;
        }
        // A declared column stays, so only a value other than its default can be lost.
        let Some(wanted) = wanted.and_then(members) else { return false };
        value != b"null"
            && !wanted.iter().any(|(other, new)| other == name && same_row(value, new.as_bytes()))
    }
}
