//! One overload of a function, an operator or a cast, and how it is chosen.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use keyfold_wire::Value;

use crate::overload::{Overload, Overloads};
use crate::{RowError, Type, Vector, cast, json, number, text, time};

/// In order of name. Of two overloads that fit equally well, the one that was added first is chosen.
static OVERLOADS: LazyLock<Vec<Overload>> = LazyLock::new(|| {
    let mut overloads = Overloads::default();
    for add in [number::add, text::add, time::add, json::add, cast::add] {
        add(&mut overloads);
    }
    overloads.0.sort_by_key(|overload| overload.name);
    overloads.0
});

/// One overload of a function, an operator or a cast. Equal arguments always give equal results.
#[derive(Clone, Copy)]
pub struct Function(pub(crate) &'static Overload);

impl Function {
    /// Every function, in order of name.
    pub fn all() -> impl Iterator<Item = Self> {
        OVERLOADS.iter().map(Self)
    }

    /// The overloads of `name`, which is in lower case.
    pub fn overloads(name: &str) -> impl Iterator<Item = Self> {
        let first = OVERLOADS.partition_point(|overload| overload.name < name);
        OVERLOADS[first..].iter().take_while(move |overload| overload.name == name).map(Self)
    }

    /// The overload of `name` that best fits arguments of these types, which must then be converted to its
    /// [parameters](Self::parameter).
    pub fn resolve(name: &str, arguments: &[Type]) -> Option<Self> {
        let is_about_time = name.starts_with(char::is_alphabetic)
            || arguments.iter().any(|&ty| ty.is_time() || ty == Type::Interval);
        let cost = |function: Self| {
            let cost_of = |(index, &from): (usize, &Type)| match (from, function.parameter(index)) {
                // A literal is likeliest to be of the type of the other operand.
                (Type::Unknown, to) if arguments.len() == 2 && arguments.contains(&to) => Some(1),
                // Otherwise `text + 1` would be the next day.
                (Type::Text, to) if to.is_time() && !is_about_time => None,
                (from, to) => cast::implicit_cost(from, to),
            };
            Some((arguments.iter().enumerate().map(cost_of).sum::<Option<usize>>()?, function))
        };
        let candidates = Self::overloads(name).filter(|function| function.0.takes(arguments.len()));
        candidates.filter_map(cost).min_by_key(|&(cost, _)| cost).map(|(_, function)| function)
    }

    /// What converts an argument of the type `from` for a parameter of the type `to`: one function, or none if the
    /// values stay as they are. `None` if only a cast may do that.
    pub fn coercion(from: Type, to: Type) -> Option<Option<Self>> {
        cast::implicit_cost(from, to)?;
        Some(cast::implicit_name(from, to).and_then(|name| Self::overloads(name).next()))
    }

    /// The same for a cast.
    pub fn cast(from: Type, to: Type) -> Option<Option<Self>> {
        Some(cast::explicit_name(from, to)?.and_then(|name| Self::overloads(name).next()))
    }

    /// The cast or shift in time that gives null where this one fails. Any other function stays as it is.
    #[must_use]
    pub fn lenient(self) -> Self {
        Self::from_id(&format!("try_{}", self.id())).unwrap_or(self)
    }

    /// The function whose [`id`](Self::id) this is.
    pub fn from_id(id: &str) -> Option<Self> {
        Self::overloads(id.split_once('(')?.0).find(|function| function.id() == id)
    }

    /// What tells it from every other overload, in a filter's bytes: its name and parameters, as in `left(text,numeric)`.
    pub fn id(self) -> &'static str {
        &self.0.id
    }

    /// Its name in SQL, or its symbol if it is an operator.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Whether it only serves some syntax, such as a cast, so that SQL cannot call it by name.
    pub fn is_internal(self) -> bool {
        self.0.is_internal
    }

    /// The type of its argument at `index`. [`Type::Any`] takes a value as it is.
    pub fn parameter(self, index: usize) -> Type {
        let parameters = &self.0.parameters;
        parameters.get(index).or(parameters.last()).copied().unwrap_or(Type::Any)
    }

    /// The type of its value.
    pub fn result(self) -> Type {
        self.0.result
    }

    /// Whether any null argument makes it null.
    pub fn is_strict(self) -> bool {
        self.0.is_strict
    }

    /// Whether ordinary arguments can make it fail. A number past the limit on digits does not count.
    pub fn can_fail(self) -> bool {
        self.0.can_fail
    }

    /// Why `value` would fail every row as the argument at `index`, if it is a bad unit, zone, pattern or format.
    pub fn mistake_in(self, index: usize, value: &Value<'_>) -> Option<String> {
        let (_, validate) = self.0.validators.iter().find(|(place, _)| *place == index)?;
        validate(value.as_str()?).err()
    }

    /// Its value in one row, or why it has none.
    #[inline]
    pub fn call_on_row<'v>(self, arguments: &'v [Value<'v>]) -> Result<Value<'v>, String> {
        if !self.0.takes(arguments.len()) {
            return Err(self.0.wrong_count(arguments.len()));
        }
        self.0.call_on_row(arguments)
    }

    /// Its value in each of `len` rows. No arguments, of any number or kind, make it panic.
    pub fn call<'a>(self, arguments: &[Vector<'a>], len: usize) -> Result<Vector<'a>, RowError> {
        self.0.call(arguments, len)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.id())
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Function {}

impl PartialOrd for Function {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Function {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id().cmp(other.id())
    }
}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}
