//! Text: its functions, LIKE and regular expressions.

mod chars;
mod functions;
mod like;
mod regexp;

use crate::overload::Overloads;

pub(crate) fn add(all: &mut Overloads) {
    functions::add(all);
    like::add(all);
    regexp::add(all);
}
