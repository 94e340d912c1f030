//! A GROUP BY as users write it.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use keyfold_group::Function;
use keyfold_rows::list::{self, items};
use keyfold_rows::{Cast, DeclaredFields, Filter, UncheckedFields};
use keyfold_table::{Error, Result, Snapshot};
use keyfold_wire::{DecodeError, Reader, varint};

/// A GROUP BY over the fields of rows.
///
/// ```
/// use keyfold_view::Query;
///
/// let busiest = Query::new("carrier", "count,avg:dep_delay")?.order_by("count:desc")?.limit(3);
/// assert_eq!(busiest.columns().collect::<Vec<_>>(), ["carrier", "count", "avg_dep_delay"]);
/// # Ok::<(), keyfold_table::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Query {
    /// The fields whose values make a group. With none there is always exactly one group.
    pub by: Vec<String>,
    /// What to compute for each group.
    pub aggregates: Vec<Aggregate>,
    /// The rows to take.
    pub filter: Filter,
    /// The order of the result. Ties, or all rows if this is empty, go by the group's values.
    pub order_by: Vec<OrderBy>,
    /// Whether any order will do, which saves sorting. A limit still keeps the first groups.
    pub unordered: bool,
    /// The most groups to give.
    pub limit: Option<u64>,
    /// The most bytes to hold before spilling to temporary files, if not the default of 1 GiB. It spills sooner if the
    /// store's budget grants less.
    pub memory: Option<u64>,
    /// The fields that are asked for whatever the rows hold.
    pub unchecked_fields: UncheckedFields,
}

/// One computed column: `count`, or a function and a field such as `sum:price`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Aggregate {
    /// How many rows there are.
    Rows,
    /// A function of a field.
    Of(Function, String),
}

/// One term of the order: `NAME`, `NAME:asc` or `NAME:desc`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OrderBy {
    /// A column of the result.
    pub name: String,
    /// Whether the highest comes first.
    pub descending: bool,
}

impl Query {
    /// Reads two lists with commas between their items, such as `origin,dest` and `count`. Either may
    /// be empty. A field in JSON's quotes, as in `sum:"price"`, is asked for whatever the rows hold.
    pub fn new(by: &str, aggregates: &str) -> Result<Self> {
        let mut unchecked_fields = UncheckedFields::default();
        let mut field = |name: &str| unchecked_fields.unquote(name).map_err(Error::invalid);
        let by = items(by).map(&mut field).collect::<Result<_>>()?;
        let aggregates = items(aggregates).map(|item| match item.parse()? {
            Aggregate::Of(function, name) => Ok(Aggregate::Of(function, field(&name)?)),
            rows => Ok(rows),
        });
        let aggregates = aggregates.collect::<Result<_>>()?;
        Ok(Self { by, aggregates, unchecked_fields, ..Self::default() })
    }

    /// The same query, which runs whatever the rows hold. See [`Filter::unchecked`].
    #[must_use]
    pub fn unchecked(self) -> Self {
        let unchecked_fields = Vec::from_iter(self.fields().map(String::from)).into();
        Self { filter: self.filter.unchecked(), unchecked_fields, ..self }
    }

    /// Takes only the rows that also match `filter`.
    #[must_use]
    pub fn filter(self, filter: impl Into<Filter>) -> Self {
        Self { filter: self.filter.and(filter), ..self }
    }

    /// Sets the order from a list such as `count:desc,carrier`.
    pub fn order_by(self, terms: &str) -> Result<Self> {
        let order_by = items(terms).map(|item| {
            let OrderBy { name, descending } = item.parse()?;
            Ok(OrderBy { name: list::unquote(&name).map_err(Error::invalid)?.unwrap_or(name), descending })
        });
        Ok(Self { order_by: order_by.collect::<Result<_>>()?, ..self })
    }

    /// Lets the groups come in any order.
    #[must_use]
    pub fn unordered(self) -> Self {
        Self { unordered: true, ..self }
    }

    /// Gives only the first `groups`.
    #[must_use]
    pub fn limit(self, groups: u64) -> Self {
        Self { limit: Some(groups), ..self }
    }

    /// Sets the memory budget.
    #[must_use]
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// The names of the result's columns: the group's fields, then the aggregates.
    pub fn columns(&self) -> impl Iterator<Item = String> {
        self.by
            .iter()
            .map(|field| Cast::split(field).0.into())
            .chain(self.aggregates.iter().map(Aggregate::name))
    }

    /// The fields that it groups by or aggregates, each once.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let aggregated = self.aggregates.iter().filter_map(|aggregate| match aggregate {
            Aggregate::Rows => None,
            Aggregate::Of(_, field) => Some(field),
        });
        let mut seen = HashSet::new();
        self.by.iter().chain(aggregated).map(String::as_str).filter(move |field| seen.insert(*field))
    }

    pub(crate) fn checked_fields(&self) -> impl Iterator<Item = &str> {
        self.unchecked_fields.others(self.fields())
    }

    /// The same query, with its SQL and its casts bound to `snapshot`.
    pub(crate) fn bind_to(&self, snapshot: &Snapshot) -> Result<Self> {
        let declared = snapshot.declared();
        let filter = self.filter.bind_sql(&declared, snapshot, Some(SystemTime::now()))?;
        Self { filter, ..self.clone() }.bind(&declared)
    }

    /// The same query, with the casts of `declared`. The result's columns keep their names.
    pub(crate) fn bind(&self, declared: &DeclaredFields) -> Result<Self> {
        let bind = |aggregate: &Aggregate| match aggregate {
            // A sum of times is an error, which quotes the stored value.
            Aggregate::Of(function, field) if !function.is_summing() => {
                Aggregate::Of(*function, declared.bind(field))
            }
            other => other.clone(),
        };
        Ok(Self {
            by: self.by.iter().map(|field| declared.bind(field)).collect(),
            aggregates: self.aggregates.iter().map(bind).collect(),
            filter: self.filter.bind(declared)?,
            ..self.clone()
        })
    }

    /// Appends the query, which nothing may follow.
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_list(out, &self.by);
        put_list(out, &self.aggregates);
        self.filter.encode_as_written(out);
        put_list(out, &self.order_by);
        out.push(self.unordered.into());
        for number in [self.limit, self.memory] {
            out.push(number.is_some().into());
            number.into_iter().for_each(|number| varint::put(out, number));
        }
        if !self.unchecked_fields.names().is_empty() {
            put_list(out, self.unchecked_fields.names());
        }
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let optional = |reader: &mut Reader<'_>| (reader.byte()? != 0).then(|| reader.varint()).transpose();
        Ok(Self {
            by: read_list(reader)?,
            aggregates: read_list(reader)?,
            filter: Filter::decode(reader)?,
            order_by: read_list(reader)?,
            unordered: reader.byte()? != 0,
            limit: optional(reader)?,
            memory: optional(reader)?,
            unchecked_fields: if reader.is_empty() { Vec::new() } else { read_list(reader)? }.into(),
        })
    }
}

fn put_list(out: &mut Vec<u8>, items: &[impl ToString]) {
    varint::put(out, items.len() as u64);
    items.iter().for_each(|item| varint::put_bytes(out, item.to_string().as_bytes()));
}

fn read_list<T: FromStr>(reader: &mut Reader<'_>) -> Result<Vec<T>, DecodeError> {
    let malformed = DecodeError::Invalid("a query is malformed");
    (0..reader.count()?).map(|_| reader.text()?.parse().map_err(|_| malformed)).collect()
}

impl Aggregate {
    /// How each is written, with `F` for a field: `count`, `count:F`, `sum:F` and so on.
    pub fn forms() -> Vec<String> {
        let of_a_field = Function::ALL.map(|function| Self::Of(function, "F".into()));
        [Self::Rows].iter().chain(&of_a_field).map(Self::to_string).collect()
    }

    /// The column's name in the result: `count`, `sum_price` and so on.
    pub fn name(&self) -> String {
        match self {
            Self::Rows => "count".into(),
            Self::Of(function, field) => format!("{}_{}", function.name(), Cast::split(field).0),
        }
    }
}

impl FromStr for Aggregate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, field) = text.split_once(':').map_or((text, None), |(name, field)| (name, Some(field)));
        match (Function::ALL.into_iter().find(|function| function.name().eq_ignore_ascii_case(name)), field) {
            (Some(Function::Count), None | Some("*")) => Ok(Self::Rows),
            (Some(function), Some(field)) => Ok(Self::Of(function, field.into())),
            (Some(_), None) => Err(Error::invalid(format!("{name} needs a field, as in {name}:price"))),
            (None, _) => Err(Error::invalid({
                let mut forms = Self::forms();
                let last = forms.pop().unwrap_or_default();
                format!("{text:?} is not an aggregate; use {} or {last}", forms.join(", "))
            })),
        }
    }
}

impl fmt::Display for Aggregate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows => formatter.write_str("count"),
            Self::Of(function, field) => write!(formatter, "{}:{field}", function.name()),
        }
    }
}

impl FromStr for OrderBy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, descending) = list::order_term(text);
        Ok(Self { name: name.into(), descending })
    }
}

impl fmt::Display for OrderBy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.name, if self.descending { "desc" } else { "asc" })
    }
}
