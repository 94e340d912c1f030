//! sqlparser's dialect of PostgreSQL, with a limit on backtracking and a few corrections to its grammar.

use std::any::TypeId;
use std::cell::Cell;

use sqlparser::ast::{Expr, UnaryOperator};
use sqlparser::dialect::{BindPlaceholderStyle, Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

const POSTGRESQL: PostgreSqlDialect = PostgreSqlDialect {};

/// The parser tries one reading of some text and then another, which nesting can make take exponential time. This
/// dialect counts the operands that it starts on, and stops it.
#[derive(Debug)]
pub(super) struct Bounded {
    operands_left: Cell<usize>,
}

impl Bounded {
    pub(super) fn for_tokens(count: usize) -> Self {
        Self { operands_left: Cell::new(10_000 + 4 * count) }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.operands_left.get() == 0
    }

    fn parse_unary(
        &self,
        parser: &mut Parser,
        op: UnaryOperator,
        precedence: Precedence,
    ) -> Result<Expr, ParserError> {
        parser.advance_token();
        Ok(Expr::UnaryOp { op, expr: parser.parse_subexpr(self.prec_value(precedence))?.into() })
    }
}

/// Whether the next bracket holds a query that starts with neither SELECT nor WITH, which are all that the parser
/// looks for: `(VALUES (1))` or `((SELECT 1) UNION …)`.
fn opens_unusual_query(parser: &Parser) -> bool {
    use Keyword::{EXCEPT, FETCH, INTERSECT, LIMIT, OFFSET, ORDER, UNION, VALUES};
    let tokens = (parser.index()..).map(|index| &parser.token_at(index).token);
    let mut inside = tokens
        .take_while(|token| **token != Token::EOF)
        .filter(|token| !matches!(token, Token::Whitespace(_)))
        .skip(1);
    match inside.next() {
        Some(Token::Word(word)) => word.keyword == VALUES && inside.next() == Some(&Token::LParen),
        Some(Token::LParen) => {
            let mut depth = 1;
            inside.find(|token| {
                depth += i32::from(**token == Token::LParen) - i32::from(**token == Token::RParen);
                depth == 0
            });
            matches!(inside.next(), Some(Token::Word(word))
                if matches!(word.keyword, UNION | INTERSECT | EXCEPT | ORDER | LIMIT | OFFSET | FETCH))
        }
        _ => false,
    }
}

/// Passes methods on. With those written out below, they must be all that `PostgreSqlDialect` defines,
/// so check them when sqlparser is upgraded.
macro_rules! as_postgresql {
    ($(fn $name:ident($($argument:ident: $ty:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $ty),*) -> $result {
            POSTGRESQL.$name($($argument),*)
        })*
    };
    ($($name:ident)*) => {
        as_postgresql! { $(fn $name() -> bool;)* }
    };
}

impl Dialect for Bounded {
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        self.operands_left.set(self.operands_left.get().saturating_sub(1));
        if self.is_spent() {
            // The parser tries no other reading after this error.
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        match &parser.peek_token_ref().token {
            // A minus binds more tightly than `^`, so `-2 ^ 2` is 4. The others bind less tightly than `+`.
            Token::Minus => Some(self.parse_unary(parser, UnaryOperator::Minus, Precedence::AtTz)),
            Token::AtSign => Some(self.parse_unary(parser, UnaryOperator::PGAbs, Precedence::PgOther)),
            Token::PGSquareRoot => {
                Some(self.parse_unary(parser, UnaryOperator::PGSquareRoot, Precedence::PgOther))
            }
            Token::PGCubeRoot => {
                Some(self.parse_unary(parser, UnaryOperator::PGCubeRoot, Precedence::PgOther))
            }
            // The tree has no place for these after BETWEEN, so they become a prefix of the lower bound.
            Token::Word(word) if matches!(word.keyword, Keyword::SYMMETRIC | Keyword::ASYMMETRIC) => {
                let prefix = word.to_ident(parser.peek_token_ref().span);
                parser.advance_token();
                let bound = parser.parse_subexpr(self.between_low_bound_precedence());
                Some(bound.map(|bound| Expr::Prefixed { prefix, value: bound.into() }))
            }
            Token::LParen if opens_unusual_query(parser) => {
                parser.advance_token();
                let query = parser.parse_query().map(Expr::Subquery);
                Some(query.and_then(|query| parser.expect_token(&Token::RParen).and(Ok(query))))
            }
            _ => None,
        }
    }

    /// The parser would take the operator ISNULL for an alias.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref() {
            next @ TokenWithSpan { token: Token::Word(word), .. }
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull") =>
            {
                Some(parser.expected_ref("IS NULL as two words", next))
            }
            _ => POSTGRESQL.get_next_precedence(parser),
        }
    }

    /// A sign or a comment ends an operator, as in `a<>-1` and `list->-1`.
    fn is_custom_operator_part(&self, letter: char) -> bool {
        !matches!(letter, '+' | '-' | '/') && POSTGRESQL.is_custom_operator_part(letter)
    }

    /// If these could be names, a mistake after one would be reported as something else.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::CASE | Keyword::NOT) || POSTGRESQL.is_reserved_for_identifier(keyword)
    }

    as_postgresql! {
        fn dialect() -> TypeId;
        fn identifier_quote_style(identifier: &str) -> Option<char>;
        fn is_custom_type_typed_string(keyword: Keyword, is_qualified: bool) -> bool;
        fn is_delimited_identifier_start(letter: char) -> bool;
        fn is_identifier_part(letter: char) -> bool;
        fn is_identifier_start(letter: char) -> bool;
        fn is_interval_qualifier(keyword: Keyword) -> bool;
        fn is_table_alias(keyword: &Keyword, parser: &mut Parser) -> bool;
        fn ordered_bind_placeholder_style() -> Option<BindPlaceholderStyle>;
        fn prec_value(precedence: Precedence) -> u8;
        fn supports_string_literal_column_alias(is_explicit: bool) -> bool;
        fn supports_string_literal_table_alias(is_explicit: bool) -> bool;
    }

    as_postgresql! {
        allow_extract_custom allow_extract_single_quotes supports_add_column_if_not_exists
        supports_aliased_function_args supports_alter_column_type_using supports_alter_user_as_alter_role
        supports_array_typedef_with_brackets supports_attach_partition_of supports_bitwise_shift_operators
        supports_column_generic_options supports_comma_separated_trim supports_comment_on
        supports_comment_optimizer_hint supports_comparison_in_between_low_bound supports_copy_from_stdin_data
        supports_create_group supports_create_index_with_clause supports_create_role_if_not_exists
        supports_create_table_like_parenthesized supports_cte_materialization supports_detach_partition_of
        supports_drop_group supports_empty_projections supports_exclude_constraint
        supports_explain_with_utility_options supports_factorial_operator supports_filter_during_aggregation
        supports_geometric_types supports_group_by_expr supports_insert_table_alias supports_interval_options
        supports_left_associative_joins_without_parens supports_listen_notify supports_load_extension
        supports_named_fn_args_with_assignment_operator supports_named_fn_args_with_colon_operator
        supports_named_fn_args_with_expr_name supports_nested_comments supports_non_decimal_integer_literals
        supports_notnull_operator supports_numeric_literal_underscores supports_order_by_using_operator
        supports_select_wildcard_with_alias supports_set_names supports_sql_option_without_value
        supports_string_escape_constant supports_table_inheritance_markers supports_tilde_like_match_operator
        supports_unicode_string_literal supports_xml_expressions
    }
}
