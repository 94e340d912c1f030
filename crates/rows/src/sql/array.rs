//! A constant list of values, as ANY and ALL take it: `ARRAY[1, 2]`, the text `'{1,2}'`, or a JSON array.

use keyfold_wire::Value;
use sqlparser::ast;
use sqlparser::tokenizer::Span;

use crate::Raw;

/// Each takes some hundred bytes while it is bound.
pub(super) const MAX_ITEMS: usize = 100_000;

/// It counts the commas inside items too, so that it need not read them.
pub(super) fn is_too_long(value: &Value<'_>) -> bool {
    matches!(value, Value::Text(text) | Value::Json(text) if text.matches(',').count() >= MAX_ITEMS)
}

/// The items of the array `value`, as the literals of an IN list at the place `at`. `None` if it is no flat array.
pub(super) fn items(value: &Value<'_>, at: Span) -> Option<Vec<ast::Expr>> {
    let literals = match value {
        Value::Text(text) => split(text)?,
        Value::Json(json) => {
            let items: Vec<&serde_json::value::RawValue> = serde_json::from_str(json).ok()?;
            let literal =
                |item: &serde_json::value::RawValue| match Raw::parse(item.get().as_bytes())?.value() {
                    Value::Null => Some(ast::Value::Null),
                    Value::Bool(truth) => Some(ast::Value::Boolean(truth)),
                    Value::Number(number) => Some(ast::Value::Number(number.to_string(), false)),
                    Value::Text(text) => Some(ast::Value::SingleQuotedString(text.into())),
                    Value::Json(_) => None,
                };
            items.into_iter().map(literal).collect::<Option<_>>()?
        }
        _ => return None,
    };
    Some(literals.into_iter().map(|literal| ast::Expr::Value(literal.with_span(at))).collect())
}

/// Reads PostgreSQL's text form: `{a,"b, c",NULL}`.
fn split(text: &str) -> Option<Vec<ast::Value>> {
    let mut letters = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim().chars().peekable();
    let mut items = Vec::new();
    while letters.peek().is_some() {
        while letters.next_if(|letter| letter.is_whitespace()).is_some() {}
        let (mut item, is_quoted) = (String::new(), letters.next_if_eq(&'"').is_some());
        while let Some(letter) = letters.next_if(|&letter| letter != if is_quoted { '"' } else { ',' }) {
            item.push(match letter {
                '\\' => letters.next()?,
                '{' | '}' | '"' if !is_quoted => return None,
                _ => letter,
            });
        }
        items.push(match item.trim_end() {
            _ if is_quoted => letters.next().map(|_| ast::Value::SingleQuotedString(item))?,
            "" => return None,
            word if word.eq_ignore_ascii_case("null") => ast::Value::Null,
            word => ast::Value::SingleQuotedString(word.into()),
        });
        while letters.next_if(|letter| letter.is_whitespace()).is_some() {}
        if letters.next().is_some_and(|letter| letter != ',' || letters.peek().is_none()) {
            return None;
        }
    }
    Some(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_form_has_quotes_escapes_and_nulls() {
        let spelled =
            |text| split(text).map(|items| Vec::from_iter(items.iter().map(ToString::to_string)).join("|"));
        assert_eq!(
            spelled(r#" { a b ,"c,\"d" , null,"NULL",""} "#).unwrap(),
            r#"'a b'|'c,"d'|NULL|'NULL'|''"#
        );
        assert_eq!(spelled("{}").unwrap(), "");
        for wrong in ["", "1,2", "{1,}", "{,1}", "{{1},{2}}", r#"{"a}"#, r#"{"a"b}"#] {
            assert_eq!(spelled(wrong), None, "{wrong}");
        }
    }
}
