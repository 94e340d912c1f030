//! Turns a query of the catalog into keyfold's SQL, from the leaves up. What it does not know is left for the engine to
//! refuse by name.

use std::fmt::Display;
use std::ops::ControlFlow;

use keyfold_rows::sql::ast::{
    self, CastKind, DataType, Expr, Ident, Select, SelectItem, VisitMut, VisitorMut,
};
use keyfold_rows::sql::unbracketed;
use keyfold_table::{Error, ErrorKind, Result};

use super::quote::{literal, quoted};
use super::tree::{self, verbatim};
use super::{arrays, functions, row_functions};
use crate::settings::Settings;

/// A replacement may repeat its operands, so nested ones grow exponentially.
const MAX_REPLACED_BYTES: usize = 1 << 20;

pub(super) struct Rewriter<'a> {
    settings: &'a Settings,
    replaced_bytes: usize,
    /// The type and the text of each literal such as `'stock'::regclass`, which must name something.
    pub(super) names: Vec<(&'static str, String)>,
}

impl<'a> Rewriter<'a> {
    pub(super) fn new(settings: &'a Settings) -> Self {
        Self { settings, replaced_bytes: 0, names: Vec::new() }
    }

    /// Rewrites `node`, which is then good only for printing, and prints it.
    pub(super) fn text_of(&mut self, node: &mut (impl VisitMut + Display)) -> Result<String> {
        match node.visit(self) {
            ControlFlow::Break(error) => Err(error),
            ControlFlow::Continue(()) => Ok(node.to_string()),
        }
    }

    pub(super) fn has_replaced(&self) -> bool {
        self.replaced_bytes > 0
    }

    fn replacement(&mut self, expr: &Expr) -> Option<String> {
        match expr {
            Expr::Identifier(Ident { value, quote_style: None, .. })
                if matches!(&**value, "current_schema" | "current_role") =>
            {
                functions::call(value, &[], self.settings)
            }
            Expr::Cast { expr, data_type, .. } => {
                let ty = tree::custom_type(data_type)?;
                let name = tree::text(expr).filter(|text| text.parse::<u32>().is_err());
                self.names.extend(functions::named_oid(ty).zip(name.map(String::from)));
                functions::cast(ty, &format!("({expr})"))
            }
            _ => {
                let (name, arguments) = tree::call(expr)?;
                functions::call(
                    name,
                    &Vec::from_iter(arguments.iter().map(|it| format!("({it})"))),
                    self.settings,
                )
            }
        }
    }
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        for item in &mut select.projection {
            tree::keep_name(item);
            if let SelectItem::ExprWithAlias { expr, .. } = item {
                show_name(expr);
            }
        }
        row_functions::expand_rows(select);
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut ast::TableFactor) -> ControlFlow<Error> {
        row_functions::expand_series(factor);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Cast { expr, data_type, .. } = expr
            && (matches!(data_type, DataType::Text | DataType::Varchar(_))
                || matches!(tree::custom_type(data_type), Some("text" | "varchar" | "name")))
        {
            show_name(expr);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Some(new) =
            arrays::rewritten(expr).or_else(|| Some(verbatim(format!("({})", self.replacement(expr)?))))
        {
            self.replaced_bytes += new.to_string().len();
            *expr = new;
        }
        match self.replaced_bytes {
            ..=MAX_REPLACED_BYTES => ControlFlow::Continue(()),
            _ => ControlFlow::Break(Error::new(
                ErrorKind::Limit,
                "this query of the catalog has too many functions and casts",
            )),
        }
    }

    // sqlparser prints two quotes in a row, or one after a backslash, as if they were escaped already.

    fn post_visit_value(&mut self, value: &mut ast::ValueWithSpan) -> ControlFlow<Error> {
        if let ast::Value::SingleQuotedString(text) | ast::Value::NationalStringLiteral(text) = &value.value
            && text.contains('\'')
        {
            value.value = ast::Value::Placeholder(literal(text));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_ident(&mut self, name: &mut Ident) -> ControlFlow<Error> {
        if name.quote_style.is_some_and(|quote| name.value.contains(quote)) {
            *name = Ident::new(quoted(&name.value));
        }
        ControlFlow::Continue(())
    }
}

/// If `expr` is a `regclass` or the like, makes it the object's name. Anywhere else it is the oid.
fn show_name(expr: &mut Expr) {
    let ty = match unbracketed(expr) {
        Expr::Cast { data_type, .. } => tree::custom_type(data_type),
        other => tree::call(other).and_then(|(name, _)| name.strip_prefix("to_")),
    };
    if let Some(ty) = ty.and_then(functions::named_oid) {
        let data_type = DataType::Custom(vec![Ident::new(format!("shown {ty}"))].into(), Vec::new());
        *expr = Expr::Cast { kind: CastKind::Cast, expr: tree::take(expr).into(), data_type, format: None };
    }
}
