//! What clients need of arrays, which keyfold lacks.
//!
//! The catalog's arrays hold only a few small numbers. Each is stored as the text that PostgreSQL would send: `{1,2}`,
//! or `1 2` for a vector, whose subscripts start at 0.

use keyfold_rows::sql::ast::{
    self, AccessExpr, BinaryOperator, DataType, Expr, FunctionArgumentClause, FunctionArguments, Subscript,
};
use keyfold_rows::sql::unbracketed;

use super::functions::failure;
use super::tree::{self, verbatim};

/// The most columns that a key or an index has.
pub(super) const MAX_LEN: usize = 32;
/// How the names of array columns end, which also holds for the aliases that clients give them.
const ARRAYS: [&str; 6] = ["conkey", "confkey", "indkey", "indoption", "indclass", "indcollation"];
/// The same for those that are null in every row.
const NULL_ARRAYS: [&str; 2] = ["acl", "options"];

/// The items, with commas between.
fn items(array: &Expr) -> String {
    format!("replace(btrim(({array})::text, '{{}}'), ' ', ',')")
}

pub(super) fn first_subscript(array: &Expr) -> String {
    format!("CASE WHEN starts_with(({array})::text, '{{') THEN 1 ELSE 0 END")
}

/// The item at `place`, which counts from 1.
pub(super) fn item(array: &Expr, place: &str) -> String {
    format!("CASE WHEN {place} > 0 THEN nullif(split_part({}, ',', {place}), '')::integer END", items(array))
}

pub(super) fn len(array: &Expr) -> String {
    format!("(length({0}) - length(replace({0}, ',', '')) + 1)", items(array))
}

fn is_column_of(endings: &[&str], expr: &Expr) -> bool {
    let is_column = tree::column(expr).is_some() || matches!(expr, Expr::CompoundFieldAccess { .. });
    is_column
        && tree::default_name(expr).is_some_and(|name| endings.iter().any(|end| name.value.ends_with(end)))
}

pub(super) fn is_null_array(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => {
            is_column_of(&NULL_ARRAYS, left) && tree::text(right) == Some("{}")
        }
        _ => is_column_of(&NULL_ARRAYS, expr),
    }
}

pub(super) fn is_array_column(expr: &Expr) -> bool {
    is_column_of(&ARRAYS, expr) || is_null_array(expr)
}

/// What to put in place of `expr`, if that works on an array. Its operands have been rewritten already.
pub(super) fn rewritten(expr: &Expr) -> Option<Expr> {
    let sql = match expr {
        Expr::Cast { expr, data_type: DataType::Array(_), .. }
            if matches!(**expr, Expr::Array(_)) || is_array_column(expr) =>
        {
            return Some((**expr).clone());
        }
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } if is_array_column(right) => {
            format!("strpos(',' || {} || ',', ',' || ({left})::text || ',') > 0", items(right))
        }
        Expr::CompoundFieldAccess { root, access_chain } => access(root, access_chain)?,
        // The options of an index's column are bits, and are only ever tested one at a time.
        Expr::BinaryOp { left, op: BinaryOperator::BitwiseAnd, right } => {
            let bit = constant(right).filter(|bit| bit.is_power_of_two())?;
            format!("(floor(({left}) / {bit}) - 2 * floor(({left}) / {bit} / 2))::integer * {bit}")
        }
        Expr::Function(call) if tree::last_part(&call.name) == "array_agg" => aggregate(call)?,
        _ => match tree::call(expr)? {
            ("current_schemas", arguments) if let [Expr::Value(has_implicit)] = arguments[..] => {
                let implicit = (has_implicit.value == ast::Value::Boolean(true)).then_some("'pg_catalog'");
                let elem = implicit.into_iter().chain(["'public'"]).map(verbatim).collect();
                return Some(Expr::Array(ast::Array { elem, named: true }));
            }
            (name, arguments) => match (name, &arguments[..]) {
                ("array_upper" | "array_length", [Expr::Array(array), dimension])
                    if constant(dimension) == Some(1) =>
                {
                    return Some(verbatim(array.elem.len().to_string())).filter(|_| !array.elem.is_empty());
                }
                (_, [array, ..]) if !is_array_column(array) => return None,
                ("array_to_string", [array, separator]) => {
                    format!("replace({}, ',', {separator})", items(array))
                }
                ("cardinality", [array]) => len(array),
                ("array_length", [array, dimension]) if constant(dimension) == Some(1) => len(array),
                _ => return None,
            },
        },
    };
    Some(verbatim(format!("({sql})")))
}

/// `array_agg` as a JSON array, which drivers also give as a list. The engine has no aggregate that keeps every value,
/// so this has a fixed number of slots, and fails on a group that does not fit them.
fn aggregate(call: &ast::Function) -> Option<String> {
    let ast::Function { args: FunctionArguments::List(list), filter: None, over: None, .. } = call else {
        return None;
    };
    let ([value], None) = (&list.args[..], list.duplicate_treatment) else { return None };
    let json = format!("coalesce(coalesce({}, NULL::json)::text, 'null')", tree::argument(value)?);
    let (items, misfit, refusal) = match &list.clauses[..] {
        // Clients gather the constraints of domains this way, and there are none.
        [] => (
            format!("min({json})"),
            "count(*) > 1".into(),
            failure("array_agg needs an ORDER BY for a group of size", "count(*)"),
        ),
        // They gather the columns of a key this way, so there is a slot for each place that those can have.
        [FunctionArgumentClause::OrderBy(order)]
            if let [ast::OrderByExpr { expr: place, options, .. }] = &order[..]
                && *options == ast::OrderByOptions::default() =>
        {
            let slots = (0..=MAX_LEN).map(|slot| format!("min({json}) FILTER (WHERE ({place}) = {slot})"));
            let items = format!("concat_ws(',', {})", Vec::from_iter(slots).join(", "));
            let misfit = format!("json_array_length({}) <> count(*)", json_array(&items));
            let limit = MAX_LEN.to_string();
            (items, misfit, failure("array_agg needs an ORDER BY of distinct numbers from 0 to", &limit))
        }
        _ => return None,
    };
    Some(format!("CASE WHEN {misfit} THEN {refusal}::json WHEN count(*) > 0 THEN {} END", json_array(&items)))
}

fn json_array(items: &str) -> String {
    format!("('[' || {items} || ']')::json")
}

pub(super) fn constant(expr: &Expr) -> Option<usize> {
    match unbracketed(expr) {
        Expr::Cast { expr, .. } => constant(expr),
        number => number.to_string().parse().ok(),
    }
}

/// A subscript, or a field of what `_pg_expandarray` gives.
fn access(root: &Expr, chain: &[AccessExpr]) -> Option<String> {
    let (last, path) = chain.split_last()?;
    let whole = Expr::CompoundFieldAccess { root: root.clone().into(), access_chain: path.into() };
    match (last, unbracketed(root)) {
        (AccessExpr::Subscript(Subscript::Index { index }), Expr::Array(array)) if path.is_empty() => {
            let cases = (1..).zip(&array.elem).map(|(place, value)| format!("WHEN {place} THEN {value} "));
            Some(format!("CASE ({index}) {}END", String::from_iter(cases)))
        }
        (AccessExpr::Subscript(Subscript::Index { index }), _) if is_array_column(&whole) => {
            Some(item(&whole, &format!("(({index}) + 1 - {})", first_subscript(&whole))))
        }
        (AccessExpr::Dot(Expr::Identifier(field)), _) if matches!(&*field.value, "x" | "n") => {
            Some(format!("({whole} ->> '{}')::integer", field.value))
        }
        _ => None,
    }
}
