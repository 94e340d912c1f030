//! One overload of a function, an operator or a cast.

use crate::{RowError, Vector};

/// One overload of a function, an operator or a cast. Equal arguments always give equal results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function(&'static str);

impl Function {
    /// The function whose [`id`](Self::id) this is.
    pub fn from_id(_id: &str) -> Option<Self> {
        todo!()
    }

    /// What tells it from every other overload, in a filter's bytes.
    pub fn id(self) -> &'static str {
        self.0
    }

    /// Its name in SQL, or its symbol if it is an operator.
    pub fn name(self) -> &'static str {
        todo!()
    }

    /// Whether any null argument makes it null.
    pub fn is_strict(self) -> bool {
        todo!()
    }

    /// Whether ordinary arguments can make it fail. A number past the limit on digits does not count.
    pub fn can_fail(self) -> bool {
        todo!()
    }

    /// Its value in each of `len` rows. No arguments, of any number or kind, make it panic.
    pub fn call<'a>(self, _arguments: &[Vector<'a>], _len: usize) -> Result<Vector<'a>, RowError> {
        todo!()
    }
}
