//! A local table's requests that concern its indexes.

use keyfold_rows::{DeclaredFields, UncheckedFields, list};
use keyfold_table::{Error, IndexDefinition, IndexStatus, Result};
use keyfold_view::lint_fields;

use super::{IfMissing, LocalTable};

impl LocalTable {
    /// Each has its fields as they were defined, without their casts.
    pub(super) fn indexes(&self) -> Result<Vec<IndexStatus>> {
        let found =
            self.with(IfMissing::Fail, |open| open.table.catch_up().and_then(|()| open.table.indexes()))?;
        let undeclared = DeclaredFields::default();
        let unbound =
            |status: IndexStatus| IndexStatus { definition: status.definition.bind(&undeclared), ..status };
        Ok(found.into_iter().map(unbound).collect())
    }

    /// The fields of `written` may be in JSON's quotes. The others are checked against the table.
    pub(super) fn create_index(&self, written: &IndexDefinition) -> Result<()> {
        let mut unchecked = UncheckedFields::default();
        let fields = written.fields().iter().map(|field| match list::order_term(field).0 {
            name if name != field => {
                Err(format!("an index is read in either direction, so write {name} in place of {field}"))
            }
            name => unchecked.unquote(name),
        });
        let fields = fields.collect::<Result<Vec<_>, _>>().map_err(Error::invalid)?;
        let index = IndexDefinition::new(written.name(), fields)?;
        self.alter(|alterer| {
            let checked = || unchecked.others(index.fields().iter().map(String::as_str));
            alterer.table.catch_up()?;
            alterer.table.read(|rows| lint_fields(rows, checked()))?;
            alterer.create_index(&index)
        })
    }
}
