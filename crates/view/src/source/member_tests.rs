//! Lets an index on `props.sku` serve `props->>'sku' = 'A'`.

use std::borrow::Cow;

use keyfold_rows::{Expr, Filter, Op, Value, whole_value};
use keyfold_table::Overlay;

/// A filter that passes the same `rows`, and that also tests the indexed members which `filter` reads as text.
pub(super) fn with_member_tests<'a>(filter: &'a Filter, rows: &Overlay) -> Cow<'a, Filter> {
    let conditions = match filter.expr() {
        Expr::And(all) => &all[..],
        only => std::slice::from_ref(only),
    };
    let mut narrowed = Cow::Borrowed(filter);
    for (path, values) in conditions.iter().filter_map(member_test) {
        // A top-level field with a dot in its name would hide the member from the index. Too many fields to list
        // are no error here.
        if rows.is_indexed(&path) && rows.fields().is_ok_and(|fields| !fields.contains(&path)) {
            let test = Expr::In(Expr::field(&path).into(), values.into_iter().collect());
            narrowed = Cow::Owned(narrowed.into_owned().and(Filter::from_expr(test)));
        }
    }
    narrowed
}

/// The path of a member, and values of which it has one in each row that passes `condition`.
fn member_test(condition: &Expr) -> Option<(String, Vec<Value<'static>>)> {
    let (subject, texts) = match condition {
        Expr::Compare(subject, Op::Eq, text) => (subject, std::slice::from_ref(text.as_literal()?)),
        Expr::In(subject, set) => (subject, set.values()),
        _ => return None,
    };
    let Expr::Call(function, arguments) = &**subject else { return None };
    let ("->>", [Expr::Field(parent), member]) = (function.name(), &arguments[..]) else { return None };
    let names = [parent.name(), member.as_literal()?.as_str()?];
    if names.iter().any(|name| name.contains('.')) {
        return None;
    }
    let mut values = texts.to_vec();
    for text in texts {
        // `->>` spells out what is not text.
        match whole_value(text.as_str()?.as_bytes()) {
            Value::Json(_) => return None,
            value @ (Value::Number(_) | Value::Bool(_)) => values.push(value.into_owned()),
            _ => {}
        }
    }
    Some((names.join("."), values))
}
