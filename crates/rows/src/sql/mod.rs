//! From SQL's text to an [`Expr`](crate::Expr): parsing within limits, types, and errors that point at their place.
//!
//! What a name means, and all that is not a scalar, is left to a [`Scope`].

mod array;
mod binder;
mod casts;
mod comparison;
mod dates;
mod dialect;
mod error;
mod instants;
mod names;
mod parameter;
mod parser;
mod place;
mod scope;
mod syntax;
mod tokens;
mod typing;

pub use sqlparser::ast;
pub use sqlparser::tokenizer::Span;

pub use self::binder::{bind, condition, reach, terms_in, terms_in_value};
pub use self::casts::{cast_to, type_named};
pub use self::comparison::{comparable, unify};
pub use self::dates::{DateSample, DateSpelling, is_iso_time};
pub use self::error::{SqlError, SqlErrorKind, nearest};
pub use self::names::{NestedFields, best_matches, column_advice, is_named, spelled_members, suggestion};
pub use self::parameter::parameter_number;
pub use self::parser::{parse, parse_expr};
pub use self::place::{place_of, place_of_query};
pub use self::scope::{Scope, Typed};
pub use self::syntax::{function_name, row_items, table_factor, unbracketed};
pub use self::tokens::Tokens;
pub(crate) use self::typing::text_len;
pub use self::typing::{call, coerce, instant, interval_of, interval_parts, live_now, presented};
