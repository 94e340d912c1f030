//! What a query needs to know of a store.

use std::collections::BTreeMap;

use keyfold_rows::sql::{Typed, ast};
use keyfold_rows::{Cast, Kinds, SqlType, Type};
use keyfold_table::Result;
use keyfold_view::Source;

/// The tables, views and files that a query may name.
pub trait Catalog {
    /// The table or view that `name` stands for. Unless it is quoted, it matches in any letter case.
    fn relation(&mut self, name: &ast::Ident) -> Result<Option<Relation>>;

    /// The names of all of them, of which an error offers the nearest.
    fn names(&mut self) -> Result<Vec<String>>;

    /// The file at `path`, unless files are out of reach.
    fn file(&mut self, path: &str) -> Result<Source>;

    /// Which types a plan should come with.
    fn inference(&self) -> Inference {
        Inference::Nothing
    }

    /// The type that holds the values of an undeclared `field`. `None` if it has none but null.
    fn field_type(&mut self, _source: &Source, _field: &str) -> Result<Option<SqlType>> {
        Ok(Some(SqlType::Json))
    }
}

/// Which of its [`QueryTypes`] are wanted of a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inference {
    /// None.
    Nothing,
    /// Those of its columns.
    Columns,
    /// Those of its parameters too.
    ColumnsAndParameters,
}

/// The types that a query is announced with.
#[derive(Clone, Debug, Default)]
pub struct QueryTypes {
    /// Of each column, unless it has no value but null.
    pub columns: Vec<Option<SqlType>>,
    /// Of the parameters whose place tells one, by number.
    pub parameters: BTreeMap<usize, ParameterType>,
}

/// What a statement expects of a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParameterType {
    /// The type of its value, or of each item.
    pub ty: SqlType,
    /// Whether it is the list of an ANY or an ALL.
    pub is_array: bool,
}

/// What a name in FROM stands for.
#[derive(Clone, Debug)]
pub enum Relation {
    /// A table.
    Table {
        /// Its rows.
        source: Source,
        /// Its columns, if it declares any.
        declared: Option<Vec<DeclaredColumn>>,
    },
    /// A query with a name.
    View {
        /// As it was spelled when it was made.
        name: String,
        /// The text of the query.
        query: String,
        /// The names of its columns.
        columns: Vec<String>,
        /// What the query's names were bound to when it was made.
        binding: Binding,
    },
}

/// A column of a declared table.
#[derive(Clone, Debug)]
pub struct DeclaredColumn {
    /// The field that holds it.
    pub name: String,
    /// Its type.
    pub ty: Type,
    /// The same for clients, unless only its rows can tell.
    pub sql_type: Option<SqlType>,
    /// Whether it is in the primary key.
    pub is_key: bool,
}

impl DeclaredColumn {
    /// The name by which a scan reads it.
    pub(crate) fn field(&self) -> String {
        match self.ty {
            Type::Timestamp => Cast::Timestamp.of(&self.name),
            Type::TimestampTz => Cast::TimestampTz.of(&self.name),
            _ => self.name.clone(),
        }
    }
}

/// What a query's names stood for, by table or view. Planned with it, the query keeps its meaning whatever rows come.
pub type Binding = BTreeMap<String, TableBinding>;

/// What a query learnt of one table or view.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableBinding {
    /// The columns that `*` stood for, if it was used.
    pub star: Vec<String>,
    /// The others that were named.
    pub named: Vec<String>,
    /// The kinds of value that fields were found to have.
    pub kinds: BTreeMap<String, Kinds>,
}

/// What a query is planned with.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The text that it was parsed from, which errors point into.
    pub text: &'a str,
    /// The values of `$1`, `$2` and so on.
    pub parameters: &'a [Typed],
    /// The value of `now()`. With none the query is to be live, and assumes nothing of the rows that it has now.
    pub now: Option<std::time::SystemTime>,
    /// What its names were bound to when it was prepared, if it was.
    pub binding: Option<&'a Binding>,
}
