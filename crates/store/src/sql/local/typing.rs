//! What a statement learns of its types, for a client that must be told them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use bytes::Bytes;
use keyfold_rows::{SqlType, Type};
use keyfold_sql::{ParameterType, Planned};
use keyfold_table::Result;

use crate::sql::result::ResultHead;

/// The types of a statement's parameters and result, as they are known before it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// Those of the parameters whose place tells one, by number.
    pub parameters: BTreeMap<usize, ParameterType>,
    /// Empty if it gives no rows.
    pub columns: Vec<(String, SqlType)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    /// The statement runs. Undeclared fields may get the types that they had at an earlier state.
    Running,
    /// It is only planned.
    Describing,
    /// The same for a query that is to be live, whose types must also hold the rows to come.
    DescribingLive,
}

pub(super) struct Typing {
    pub(super) occasion: Occasion,
    pub(super) parameters: RefCell<BTreeMap<usize, ParameterType>>,
    /// Whether a type was that of an earlier state.
    pub(super) is_stale: Cell<bool>,
    pub(super) check_returned: Option<CheckReturned>,
}

/// Is shown the result of a write's RETURNING before anything is written, and may refuse it.
pub type CheckReturned = Box<dyn Fn(&ResultHead, &[Bytes]) -> Result<()>>;

impl Typing {
    pub(super) fn new(occasion: Occasion) -> Self {
        Self { occasion, parameters: RefCell::default(), is_stale: Cell::new(false), check_returned: None }
    }

    /// The first use of a parameter decides its type.
    pub(super) fn expect(&self, number: usize, ty: ParameterType) {
        self.parameters.borrow_mut().entry(number).or_insert(ty);
    }

    pub(super) fn columns(&self, planned: &Planned) -> Vec<SqlType> {
        let settle = |((_, ty), found): (&(_, Type), &Option<_>)| {
            found.unwrap_or(if self.occasion == Occasion::DescribingLive {
                (*ty).into()
            } else {
                SqlType::Text
            })
        };
        planned.columns.iter().zip(&planned.types.columns).map(settle).collect()
    }
}
