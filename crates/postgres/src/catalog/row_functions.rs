//! Functions that give several rows. Each becomes a join with a short list of numbers.

use std::ops::RangeInclusive;

use keyfold_rows::sql::ast::{
    BinaryOperator, Expr, Ident, ObjectName, Select, SelectItem, TableAlias, TableAliasColumnDef, TableFactor,
};

use super::arrays::{MAX_LEN, constant, first_subscript, is_array_column, item, len};
use super::tree::{self, verbatim};

/// What prints as a subquery of `numbers`, in the place of a table's name.
fn values(numbers: RangeInclusive<usize>) -> ObjectName {
    vec![Ident::new(format!(
        "(VALUES {})",
        Vec::from_iter(numbers.map(|number| format!("({number})"))).join(", ")
    ))]
    .into()
}

fn table_alias(name: Ident, column: Ident) -> TableAlias {
    TableAlias {
        explicit: true,
        name,
        columns: vec![TableAliasColumnDef { name: column, data_type: None }],
        at: None,
    }
}

/// Replaces a `generate_series` whose constant bounds are those of subscripts.
pub(super) fn expand_series(factor: &mut TableFactor) {
    if let TableFactor::Table { name, alias, args, .. } = factor
        && tree::last_part(name) == "generate_series"
        && let Some(call) = args
        && let [Some(first), Some(last)] =
            Vec::from_iter(call.args.iter().map(|it| constant(tree::argument(it)?)))[..]
        && first <= last
        && last <= MAX_LEN
    {
        if alias.as_ref().is_none_or(|alias| alias.columns.is_empty()) {
            let own = alias.take().map_or_else(|| Ident::new("generate_series"), |alias| alias.name);
            *alias = Some(table_alias(own.clone(), own));
        }
        (*name, *args) = (values(first..=last), None);
    }
}

/// Replaces the functions in the list of `select` that give a row for each item of an array. It joins each row with the
/// places 1 to 32, and keeps those at which there is an item.
pub(super) fn expand_rows(select: &mut Select) {
    if tree::has_star(select) {
        return;
    }
    let mut lens = Vec::new();
    for selected in &mut select.projection {
        let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = selected else {
            continue;
        };
        let mut expr = expr;
        while let Expr::CompoundFieldAccess { root: inner, .. } | Expr::Nested(inner) = expr {
            expr = inner;
        }
        let Some((name, arguments)) = tree::call(expr) else { continue };
        let Some(array) = arguments.first().filter(|array| is_array_column(array)) else { continue };
        let sql = match name {
            "unnest" => item(array, "_place"),
            "generate_subscripts" => format!("_place - 1 + {}", first_subscript(array)),
            "_pg_expandarray" => {
                format!(r#"concat('{{"x":', {}, ',"n":', _place, '}}')::json"#, item(array, "_place"))
            }
            _ => continue,
        };
        lens.push(len(array));
        *expr = verbatim(format!("({sql})"));
    }
    if lens.is_empty() {
        return;
    }

    select.from.push(tree::table(values(1..=MAX_LEN), Some(table_alias("_places".into(), "_place".into()))));
    let has_item = verbatim(format!("_place <= greatest({})", lens.join(", ")));
    select.selection = Some(match select.selection.take() {
        Some(own) => Expr::BinaryOp {
            left: Expr::Nested(own.into()).into(),
            op: BinaryOperator::And,
            right: has_item.into(),
        },
        None => has_item,
    });
}
