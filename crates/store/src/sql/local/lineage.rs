//! Traces a value that a statement writes back to the expressions that give it unchanged, going by syntax alone.

use foldhash::HashSet;
use keyfold_rows::sql::ast::{
    self, Cte, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Query, SelectItem, SetExpr,
    TableAlias, TableFactor, TableWithJoins, With,
};
use keyfold_rows::sql::is_named;

/// The planner refuses queries that are nested more deeply.
const MAX_DEPTH: usize = 100;

/// An expression whose value may be the one that is written.
pub(super) struct Origin<'n> {
    pub(super) node: &'n Expr,
    /// It is a column that the statement names, so it may have other uses.
    pub(super) is_named: bool,
}

/// What the names in an expression may stand for.
#[derive(Clone, Default)]
pub(super) struct Surroundings<'n> {
    /// The entries of each WITH in scope, outermost first.
    entries: Vec<&'n [Cte]>,
    from: &'n [TableWithJoins],
    depth: usize,
    is_named: bool,
}

impl<'n> Surroundings<'n> {
    pub(super) fn new(with: Option<&'n With>, from: &'n [TableWithJoins]) -> Self {
        Self { entries: Vec::from_iter(with.map(|with| &with.cte_tables[..])), from, ..Self::default() }
    }

    /// The subqueries and WITH entries that FROM has.
    fn subqueries(&self) -> impl Iterator<Item = Subquery<'n>> {
        let factors = |tables: &'n TableWithJoins| {
            [&tables.relation].into_iter().chain(tables.joins.iter().map(|join| &join.relation))
        };
        self.from.iter().flat_map(factors).filter_map(|factor| match factor {
            TableFactor::Derived { subquery, alias, .. } => {
                Some(Subquery { query: subquery, aliases: Vec::from_iter(alias), around: self.clone() })
            }
            TableFactor::Table { name, alias, .. } if let [name] = &name.0[..] => {
                let (entry, around) = self.entry(name.as_ident()?)?;
                Some(Subquery {
                    query: &entry.query,
                    aliases: alias.iter().chain([&entry.alias]).collect(),
                    around,
                })
            }
            _ => None,
        })
    }

    /// The WITH entry `name`, and what it sees.
    fn entry(&self, name: &Ident) -> Option<(&'n Cte, Self)> {
        self.entries.iter().enumerate().rev().find_map(|(level, entries)| {
            let place = entries.iter().position(|entry| is_named(name, &entry.alias.name.value))?;
            let visible = [&self.entries[..level], &[&entries[..place]]].concat();
            Some((&entries[place], Self { entries: visible, ..*self }))
        })
    }
}

struct Subquery<'n> {
    query: &'n Query,
    /// The first gives its name, and the first that lists columns gives theirs.
    aliases: Vec<&'n TableAlias>,
    around: Surroundings<'n>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wanted<'n> {
    /// A column's place, and how many columns follow it if that is known.
    Place(usize, Option<usize>),
    Name(&'n Ident),
}

enum Step<'n> {
    Value(&'n Expr),
    Column(&'n SetExpr, Wanted<'n>),
}

/// A list of steps takes the place of recursion, since a chain of UNIONs may be thousands long.
#[derive(Default)]
struct Trace<'n> {
    pending: Vec<(Step<'n>, Surroundings<'n>)>,
    seen: HashSet<(*const Query, Wanted<'n>)>,
    origins: Vec<Origin<'n>>,
}

/// The origins of `node`.
pub(super) fn of_value<'n>(node: &'n Expr, around: &Surroundings<'n>) -> Vec<Origin<'n>> {
    let mut trace = Trace::default();
    trace.value(node, around);
    trace.finish()
}

/// Those of the column at `place` of `query`, which has `width` columns.
pub(super) fn of_column(query: &Query, place: usize, width: usize) -> Vec<Origin<'_>> {
    let mut trace = Trace::default();
    trace.enter(query, Wanted::Place(place, width.checked_sub(place + 1)), Surroundings::default());
    trace.finish()
}

impl<'n> Trace<'n> {
    fn finish(mut self) -> Vec<Origin<'n>> {
        while let Some((step, around)) = self.pending.pop() {
            match step {
                Step::Value(node) => self.value(node, &around),
                Step::Column(body, wanted) => self.column(body, wanted, around),
            }
        }
        self.origins
    }

    fn follow(&mut self, nodes: impl IntoIterator<Item = &'n Expr>, around: &Surroundings<'n>) {
        self.pending.extend(nodes.into_iter().map(|node| (Step::Value(node), around.clone())));
    }

    fn enter(&mut self, query: &'n Query, wanted: Wanted<'n>, mut around: Surroundings<'n>) {
        if around.depth < MAX_DEPTH && self.seen.insert((query, wanted)) {
            around.entries.extend(query.with.as_ref().map(|with| &with.cte_tables[..]));
            let inside = Surroundings { from: &[], depth: around.depth + 1, ..around };
            self.pending.push((Step::Column(&query.body, wanted), inside));
        }
    }

    fn value(&mut self, node: &'n Expr, around: &Surroundings<'n>) {
        match node {
            Expr::Nested(inner) => return self.follow([&**inner], around),
            Expr::Subquery(query) => return self.enter(query, Wanted::Place(0, Some(0)), around.clone()),
            Expr::Case { conditions, else_result, .. } => {
                let branches = conditions.iter().map(|branch| &branch.result);
                return self.follow(branches.chain(else_result.as_deref()), around);
            }
            Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. })
                if let Some(count) = choices_of(&name.to_string()) =>
            {
                let choices = list.args.iter().take(count).filter_map(|argument| match argument {
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Some(argument),
                    _ => None,
                });
                return self.follow(choices, around);
            }
            Expr::Identifier(name) => self.named(None, name, around),
            Expr::CompoundIdentifier(path) if let [table, name] = &path[..] => {
                self.named(Some(table), name, around)
            }
            _ => {}
        }
        self.origins.push(Origin { node, is_named: around.is_named });
    }

    /// Looks for the column `name` in the subqueries of FROM, or only in `table`.
    fn named(&mut self, table: Option<&Ident>, name: &'n Ident, around: &Surroundings<'n>) {
        for Subquery { query, aliases, around } in around.subqueries() {
            if table
                .is_some_and(|table| aliases.first().is_none_or(|alias| !is_named(table, &alias.name.value)))
            {
                continue;
            }
            let wanted = match aliases.iter().find(|alias| !alias.columns.is_empty()) {
                Some(alias) => (alias.columns.iter().position(|column| is_named(name, &column.name.value)))
                    .map(|place| Wanted::Place(place, None)),
                None => {
                    Some(place_in(&query.body, name).map_or(Wanted::Name(name), |it| Wanted::Place(it, None)))
                }
            };
            if let Some(wanted) = wanted {
                self.enter(query, wanted, Surroundings { is_named: true, ..around });
            }
        }
    }

    fn column(&mut self, body: &'n SetExpr, wanted: Wanted<'n>, around: Surroundings<'n>) {
        match (body, wanted) {
            (SetExpr::Query(query), _) => self.enter(query, wanted, around),
            (SetExpr::SetOperation { left, right, .. }, Wanted::Place(..)) => {
                self.pending.extend([left, right].map(|side| (Step::Column(side, wanted), around.clone())));
            }
            (SetExpr::Values(values), Wanted::Place(place, _)) => {
                self.follow(values.rows.iter().filter_map(|row| row.content.get(place)), &around);
            }
            (SetExpr::Select(select), _) => {
                self.item(&select.projection, wanted, &Surroundings { from: &select.from, ..around });
            }
            _ => {}
        }
    }

    fn item(&mut self, items: &'n [SelectItem], wanted: Wanted<'n>, around: &Surroundings<'n>) {
        // The items before the first `*`, and those after the last.
        let leading = Vec::from_iter(items.iter().map_while(expr_of));
        let trailing = Vec::from_iter(items.iter().rev().map_while(expr_of));
        match wanted {
            Wanted::Name(name) => match items.iter().find(|item| has_name(item, name)) {
                Some(item) => self.follow(expr_of(item), around),
                None if leading.len() < items.len() => self.named(None, name, around),
                None => {}
            },
            Wanted::Place(place, _) if let Some(node) = leading.get(place) => self.follow([*node], around),
            Wanted::Place(_, Some(after)) if let Some(node) = trailing.get(after) => {
                self.follow([*node], around)
            }
            Wanted::Place(place, after) => {
                let has_one_star = leading.len() + 1 + trailing.len() == items.len();
                if has_one_star
                    && matches!(around.from, [only] if only.joins.is_empty())
                    && let Some(Subquery { query, around, .. }) = around.subqueries().next()
                {
                    let wanted =
                        Wanted::Place(place - leading.len(), after.map(|after| after - trailing.len()));
                    self.enter(query, wanted, around);
                }
            }
        }
    }
}

/// How many of its first arguments `function` chooses among, if that is all that it does.
fn choices_of(function: &str) -> Option<usize> {
    match &*function.to_ascii_lowercase() {
        "coalesce" | "greatest" | "least" => Some(usize::MAX),
        "nullif" => Some(1),
        _ => None,
    }
}

fn expr_of(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

fn has_name(item: &SelectItem, name: &Ident) -> bool {
    let own = match item {
        SelectItem::ExprWithAlias { alias, .. } | SelectItem::UnnamedExpr(Expr::Identifier(alias)) => {
            Some(alias)
        }
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(path)) => path.last(),
        _ => None,
    };
    own.is_some_and(|own| is_named(name, &own.value))
}

/// The place of the column `name` of `body`, unless a `*` hides it.
fn place_in(mut body: &SetExpr, name: &Ident) -> Option<usize> {
    loop {
        body = match body {
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Select(select) => {
                let mut leading = select.projection.iter().take_while(|item| expr_of(item).is_some());
                return leading.position(|item| has_name(item, name));
            }
            SetExpr::Values(_) => {
                return name
                    .value
                    .to_ascii_lowercase()
                    .strip_prefix("column")?
                    .parse::<usize>()
                    .ok()?
                    .checked_sub(1);
            }
            _ => return None,
        }
    }
}
