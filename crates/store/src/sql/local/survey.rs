//! What one walk over a statement finds: the tables and views that it may name, and whether it writes.

use std::ops::ControlFlow;

use foldhash::HashSet;
use keyfold_rows::sql::ast::{self, Ident, ObjectName, Query, SetExpr, Visit, Visitor};

#[derive(Default)]
pub(super) struct Survey {
    pub(super) names: Vec<Ident>,
    pub(super) only_reads: bool,
    /// Whether it has a write anywhere but at the top, or just after a WITH at the top.
    pub(super) has_nested_write: bool,
    seen: HashSet<Ident>,
    statements: usize,
    /// For each query around the node that is visited, the WITH queries whose names are not yet in scope, last first.
    scopes: Vec<Scope>,
}

struct Scope {
    visible: HashSet<Ident>,
    coming: Vec<(Ident, *const Query)>,
}

impl Survey {
    pub(super) fn of(statement: &ast::Statement) -> Self {
        use ast::Statement::*;
        let mut survey = Self::default();
        let _ = statement.visit(&mut survey);
        let follows_with = matches!(statement, Query(query)
            if matches!(*query.body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_)));
        survey.has_nested_write = survey.statements > 1 + usize::from(follows_with);
        survey.only_reads = survey.statements == 1
            && matches!(
                statement,
                Query(_)
                    | ShowTables { .. }
                    | ShowViews { .. }
                    | ExplainTable { .. }
                    | StartTransaction { .. }
                    | Set(_)
                    | Commit { .. }
                    | Rollback { .. }
            );
        survey
    }
}

impl Visitor for Survey {
    type Break = ();

    fn pre_visit_statement(&mut self, _: &ast::Statement) -> ControlFlow<()> {
        self.statements += 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let named = query.with.iter().flat_map(|with| with.cte_tables.iter().rev());
        let coming = named.map(|cte| (cte.alias.name.clone(), &raw const *cte.query)).collect();
        self.scopes.push(Scope { visible: HashSet::default(), coming });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.scopes.pop();
        if let Some(Scope { visible, coming }) = self.scopes.last_mut() {
            visible.extend(coming.pop_if(|(_, next)| std::ptr::eq(*next, query)).map(|(name, _)| name));
        }
        ControlFlow::Continue(())
    }

    /// A name is left out only if it surely is a file's or a WITH query's. One too many costs only a snapshot.
    fn pre_visit_relation(&mut self, relation: &ObjectName) -> ControlFlow<()> {
        if let Some(name) = relation.0.last().and_then(|part| part.as_ident())
            && name.quote_style != Some('\'')
            && !(relation.0.len() == 1 && self.scopes.iter().any(|scope| scope.visible.contains(name)))
            && self.seen.insert(name.clone())
        {
            self.names.push(name.clone());
        }
        ControlFlow::Continue(())
    }
}
