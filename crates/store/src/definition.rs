//! What has been declared of a table, and the changes to that.

use std::time::Duration;

use keyfold_table::IndexDefinition;

use crate::{Column, Schema};

/// A table's declared columns and indexes. A table that was only ever written has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Definition {
    /// Its columns and primary key, if they are declared.
    pub schema: Option<Schema>,
    /// Its indexes, in the order in which they were made.
    pub indexes: Vec<IndexDefinition>,
}

/// A change to a table that is in use. See [`Table::alter`](crate::Table::alter).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Alteration {
    /// Sets or removes the `ttl`. Rows that have expired stay expired.
    Ttl(Option<Duration>),
    /// Sets or removes the kept history. Writes that were compacted away do not come back.
    History(Option<Duration>),
    /// Declares the columns, in place of any earlier declaration. Every row must fit.
    Declare(Schema),
    /// Adds a column to a declared table. If the table has rows, it must be nullable and have no default.
    AddColumn(Column),
    /// Takes a column out of the declaration. No row may have it, even as null.
    DropColumn(String),
    /// Lets the table take any value again.
    Undeclare,
}
