//! What SQL does for materialized views: checking, planning, building and deleting them.

use std::sync::Arc;
use std::time::Instant;

use keyfold_formats::quoted;
use keyfold_log::Log;
use keyfold_rows::Type;
use keyfold_runtime::CancelToken;
use keyfold_sql::Planned;
use keyfold_table::{Error, ErrorKind, Result};

use super::live::plan_view;
use super::pinned::pin_with_views;
use super::run::Run;
use super::target::HIDDEN_COLUMNS;
use crate::LocalStore;
use crate::catalogue::DerivedRows;
use crate::materialized::{MaterializedView, delete_files_of_dropped_views};

/// The materialized view `name`, if there is one, and its log. It keeps `store`.
#[expect(clippy::type_complexity, reason = "it is what `StartView` gives")]
pub(crate) fn start_view(
    store: LocalStore,
    name: &str,
) -> Result<Option<(Arc<dyn DerivedRows>, Arc<dyn Log>)>> {
    // A definition that cannot be read is reported by whoever explains the table's absence.
    let id = store.catalogue().stored_id(name, Instant::now());
    Ok(id.filter(|_| store.stores_views()).map(|id| {
        let view = MaterializedView::new(store, name, id, plan_view);
        let log = view.stored.log();
        (view as _, log)
    }))
}

/// Refuses a query whose rows a table could not give back as they are. `names` are those of its columns.
pub(super) fn check_storable(planned: Planned, names: &[String]) -> Result<()> {
    if names.is_empty() {
        let message = "the view would never have a column, since * is bound now and its table has no rows: name the \
                       columns, or declare them with CREATE TABLE";
        return Err(Error::invalid(message));
    }
    for (name, (_, ty)) in names.iter().zip(&planned.columns) {
        let (column, is_hidden) =
            (quoted(name), HIDDEN_COLUMNS.iter().any(|hidden| hidden.eq_ignore_ascii_case(name)));
        if is_hidden {
            return Err(Error::invalid(format!(
                "every stored row has a {column} of its own: rename that column with AS"
            )));
        } else if *ty == Type::Interval {
            let message = format!(
                "the column {column} is an interval, which cannot be stored: use EXTRACT(epoch FROM …)"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    planned.into_plan()?.check_dates()
}

/// Builds the view `name`, which has just been defined.
pub(super) fn build(run: &Run<'_>, name: &str) -> Result<()> {
    let (run, views) = (Run { asked: Instant::now(), ..*run }, [name.to_owned()].into());
    // A build holds up no writer, so a long one is not reported as a wait. A server would take the store for stuck.
    let build = || pin_with_views(&run, &[].into(), &views).map(drop);
    let built = if run.store.stores_views() {
        CancelToken::current().unwrap_or_default().on_wait(|_| ()).run(build)
    } else {
        Ok(())
    };
    built.map_err(|error| match error.kind() {
        ErrorKind::Dropped => error,
        _ => error.followed_by(format!(". The view {name:?} is defined, and its next reader will build it")),
    })
}

/// Deletes the files of the views that are gone, once the view `dropped` is.
pub(super) fn clean_up(run: &Run<'_>, dropped: &str) -> Result<()> {
    run.store.table(dropped)?.notice_view_drop();
    delete_files_of_dropped_views(run.store)
}
