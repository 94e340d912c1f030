//! What is known of a request from its kind alone.

/// What a request is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The whole store.
    Store,
    /// One table, whose name goes with it.
    Table,
    /// Several tables. Its arguments start with their names, and it is guarded and ordered for each.
    Tables,
}

/// The right that a request needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// To read.
    Read,
    /// To change what is stored.
    Write,
}

/// What a request does to its table, which decides what may overtake it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It reads rows.
    Read,
    /// It works on the table's files, and neither reads rows for its caller nor changes them.
    Upkeep,
    /// It writes some rows.
    Write,
    /// It writes all rows.
    Replace,
    /// It creates or drops the table.
    Define,
    /// It writes some rows of each of its tables, or checks them for a write to another.
    Commit,
}

impl Effect {
    /// Whether doing it twice could differ from doing it once.
    #[inline]
    pub fn changes_rows(self) -> bool {
        !matches!(self, Self::Read | Self::Upkeep)
    }
}

/// How much work a request is, so that brief ones need not queue behind long ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// It touches a few rows.
    Brief,
    /// It reads rows as its caller takes them.
    Partial,
    /// It may read the whole table or log before it answers.
    Whole,
}
