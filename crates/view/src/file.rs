//! A query over a file.

use keyfold_formats::{DataFile, FileError, Input, Pass, Problem, ReadOptions};
use keyfold_message::Message;
use keyfold_table::{Error, ErrorKind, Result};

use crate::plan::Plan;
use crate::result::Outcome;
use crate::worker::{Worker, grouping};
use crate::{Groups, Query};

/// Runs `query` on a CSV or JSON file, on every core, and parses only the fields that it needs.
///
/// The result is that of importing the file under a unique key and grouping the table.
pub fn group_file(input: Input, options: &ReadOptions, query: &Query) -> Result<Groups> {
    run(input, options, query).map(Outcome::into_json)
}

/// [`group_file`] for a program that wants values rather than JSON. The notes come with them, and a
/// sum that met what is not a number is an error in its cell alone.
pub fn group_file_values(
    input: Input,
    options: &ReadOptions,
    query: &Query,
) -> Result<(keyfold_group::Groups, Vec<Message>)> {
    run(input, options, query).map(|outcome| (outcome.groups, outcome.notes))
}

fn run(input: Input, options: &ReadOptions, query: &Query) -> Result<Outcome> {
    let plan = Plan::new(query)?;
    let grouping = grouping(query, &plan);
    let fields = plan.fields.names();
    let mut file = DataFile::open(input, options, fields).map_err(|error| Failure::from(error).0)?;
    let (groups, offence) = loop {
        let mut crew = Worker::crew(&plan, &grouping, grouping.threads())?;
        let pass = file.scan(fields, &query.filter, &mut crew, |worker, batch| {
            worker.add(batch.len(), |field| batch.column(field), |row| batch.place(row)).map_err(Failure)
        });
        if pass.map_err(|Failure(error)| error)? == Pass::Done {
            break Worker::finish(&grouping, crew)?;
        }
    };
    let checked = Vec::from_iter(query.checked_fields().map(String::from));
    file.lint(&checked, &query.filter).map_err(|error| Failure::from(error).0)?;
    // In a CSV file one cell makes its whole column text, so that is the one to name.
    let complaint = offence.map(|offence| match file.why_text(&offence.field) {
        Some(why) => {
            Error::invalid(format!("cannot sum or average the field {:?}: ", offence.field)).followed_by(why)
        }
        None => offence.to_error(&offence.row.to_string()),
    });
    Ok(Outcome { plan, groups, complaint, notes: file.notes() })
}

/// An error of the file or of the grouper.
struct Failure(Error);

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        let kind = match &*error.problem {
            Problem::Io(_) => ErrorKind::Io,
            problem if problem.is_limit() => ErrorKind::Limit,
            _ => ErrorKind::Invalid,
        };
        Self(Error::with_message(kind, error.message()))
    }
}
