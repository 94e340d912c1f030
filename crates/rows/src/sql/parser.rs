//! Parses text within limits.
//!
//! The parser builds `1 + 1 + …` and `a UNION b UNION …` in a loop, but dropping such a tree recurses. So the tokens are
//! measured before any tree is built, and the stack is sized to fit.

use sqlparser::ast;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, Word};

use super::dialect::Bounded;
use super::error::{SqlError, brief};
use super::tokens::Tokens;

const MAX_TEXT_BYTES: usize = 16 << 20;
const MAX_TOKENS: usize = 4_000_000;
/// The tokenizer makes a token of each.
const MAX_SPACES: usize = 4_000_000;
/// Each takes some kilobytes.
const MAX_QUERIES: usize = 100_000;
const MAX_BRACKETS: usize = 64;
/// The parser counts a level for each operand within another, and two or three for a subquery.
const MAX_RECURSION: usize = 200;
/// Of operators and keywords in one expression.
const MAX_CHAIN: usize = 16_000;

// Bytes of stack, which are enough for a debug build. Those that are not touched cost nothing.
const BASE_STACK: usize = 256 << 10;
const STACK_PER_RECURSION: usize = 128 << 10;
const STACK_PER_LINK: usize = 32 << 10;

/// Parses statements, within the limits on size and nesting, and lends them to `with` on a stack that is deep enough
/// to walk, clone, print and drop them.
pub fn parse<T>(text: &str, with: impl FnOnce(Vec<ast::Statement>) -> T) -> Result<T, SqlError> {
    parse_all(text, |parser| parser.parse_statements(), with)
}

/// The same for one expression.
pub fn parse_expr<T>(text: &str, with: impl FnOnce(ast::Expr) -> T) -> Result<T, SqlError> {
    parse_all(text, |parser| parser.parse_expr(), with)
}

fn parse_all<Tree, T>(
    text: &str,
    read: fn(&mut Parser<'_>) -> Result<Tree, ParserError>,
    with: impl FnOnce(Tree) -> T,
) -> Result<T, SqlError> {
    let tokens = tokenize(text)?;
    let depth = greatest_depth(&tokens)?;
    let stack = BASE_STACK + depth.min(MAX_RECURSION) * STACK_PER_RECURSION + depth * STACK_PER_LINK;
    let end = tokens.iter().rfind(|token| !is_space(token)).map_or(Location::new(1, 1), |last| last.span.end);
    stacker::maybe_grow(stack, stack, || {
        let dialect = Bounded::for_tokens(tokens.len());
        let mut parser =
            Parser::new(&dialect).with_recursion_limit(MAX_RECURSION).with_tokens_with_locations(tokens);
        let tree = read(&mut parser).and_then(|tree| match parser.peek_token_ref() {
            next if next.token == Token::EOF => Ok(tree),
            next => parser.expected_ref("the end", next),
        });
        let reached = parser.peek_token_ref().span;
        drop(parser);
        match tree {
            Ok(tree) if !dialect.is_spent() => Ok(with(tree)),
            Err(ParserError::ParserError(message) | ParserError::TokenizerError(message))
                if !dialect.is_spent() =>
            {
                Err(syntax_error(&message, if reached == Span::empty() { end } else { reached.start }, end))
            }
            _ => Err(SqlError::limit("the statement is nested too deeply", reached)),
        }
    })
}

fn is_space(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_))
}

fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, SqlError> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(SqlError::limit(
            format!("SQL may have at most {} MiB", MAX_TEXT_BYTES >> 20),
            Span::empty(),
        ));
    }
    check_counts(text)?;
    let tokens = Tokenizer::new(&Bounded::for_tokens(0), text).tokenize_with_location();
    let tokens = tokens.map_err(|error| syntax_error(&error.message, error.location, error.location))?;
    tokens.iter().try_for_each(check_visible)?;
    // The parser would read `5m` as 5 with the alias `m`.
    let is_joined = |[number, word]: &&[TokenWithSpan; 2]| matches!((&number.token, &word.token), (Token::Number(..), Token::Word(word)) if word.quote_style.is_none());
    if let Some([number, _]) = tokens.array_windows().find(is_joined) {
        return Err(SqlError::invalid("syntax error: a number runs into a word", number.span));
    }
    check_copies(&tokens)?;
    Ok(tokens)
}

/// The tokenizer cannot be stopped, so a text that it would make too much of is refused first.
fn check_counts(text: &str) -> Result<(), SqlError> {
    if text.len() <= MAX_QUERIES {
        return Ok(());
    }
    let (mut queries, mut spaces, mut last_end) = (0, 0, 0);
    // The empty one is for the spaces at the end.
    for (count, (offset, token)) in Tokens::of(text).chain([(text.len(), "")]).enumerate() {
        spaces += text[last_end..offset].chars().filter(|letter| letter.is_whitespace()).count();
        last_end = offset + token.len();
        queries +=
            usize::from([";", "select", "values"].iter().any(|start| start.eq_ignore_ascii_case(token)));
        let message = if count == MAX_TOKENS && !token.is_empty() {
            format!("SQL may have at most {MAX_TOKENS} words and symbols")
        } else if spaces > MAX_SPACES {
            format!("SQL may have at most {MAX_SPACES} spaces and line breaks outside quotes")
        } else if queries > MAX_QUERIES {
            format!("SQL may have at most {MAX_QUERIES} statements and queries")
        } else {
            continue;
        };
        let (line, before) = text[..offset].split('\n').enumerate().last().unwrap_or_default();
        let at = Location::new(line as u64 + 1, before.chars().count() as u64 + 1);
        return Err(SqlError::limit(message, Span::new(at, at)));
    }
    Ok(())
}

/// Any character beyond ASCII is a letter to the tokenizer, even one that looks like a space or like nothing.
fn check_visible(token: &TokenWithSpan) -> Result<(), SqlError> {
    let Token::Word(Word { value, quote_style: None, .. }) = &token.token else { return Ok(()) };
    for (before, letter) in (0..).zip(value.chars()) {
        let name = match letter {
            '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
            '\u{200b}' | '\u{2060}' | '\u{feff}' => "a zero-width space",
            _ if letter.is_whitespace() => "an unusual space",
            _ => continue,
        };
        let at = Location::new(token.span.start.line, token.span.start.column + before);
        let message = format!("syntax error: found {name} (U+{:04X}): use a plain space", u32::from(letter));
        return Err(SqlError::invalid(message, Span::new(at, at)));
    }
    Ok(())
}

/// The binder copies each entry of WITH, so what is in nested ones is held many times over.
fn check_copies(tokens: &[TokenWithSpan]) -> Result<(), SqlError> {
    // For each open bracket, how many entries it is in.
    let (mut entries, mut copied, mut last) = (Vec::new(), 0, Keyword::NoKeyword);
    for TokenWithSpan { token, span } in tokens.iter().filter(|token| !is_space(token)) {
        let around = entries.last().copied().unwrap_or(0);
        match token {
            Token::LParen => {
                entries.push(around + usize::from(matches!(last, Keyword::AS | Keyword::MATERIALIZED)))
            }
            Token::RParen => _ = entries.pop(),
            _ => {}
        }
        last = if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword };
        copied += around;
        if copied > MAX_TOKENS {
            let message = format!(
                "entries of WITH may have at most {MAX_TOKENS} words and symbols, counted for each entry around them"
            );
            return Err(SqlError::limit(message, *span));
        }
    }
    Ok(())
}

/// The parser gives a place only as the end of its message, and none for the `end` of the text.
fn syntax_error(message: &str, reached: Location, end: Location) -> SqlError {
    let placed = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let (message, at): (String, _) = match (placed, message.strip_suffix("found: EOF")) {
        (Some((message, at)), _) => (message.into(), at),
        (None, Some(expected)) => (format!("{expected}found the end"), end),
        (None, None) => (message.into(), reached),
    };
    let message =
        if message.starts_with("No infix parser") { "there is no such operator".into() } else { message };
    let mut message = brief(message).replacen("Expected:", "expected", 1).replacen("found:", "found", 1);
    message.get_mut(..1).map(str::make_ascii_lowercase);
    SqlError::invalid(format!("syntax error: {message}"), Span::new(at, at))
}

/// Bounds the depth of the tree for what is between two brackets.
#[derive(Default)]
struct Level {
    /// These chain across commas.
    set_operators: usize,
    /// Tokens since the last comma that may add a level.
    links: usize,
    /// The depth of the deepest brackets since the last comma.
    inner: usize,
    /// The depth of the deepest item before that comma.
    earlier: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.set_operators + self.earlier.max(self.links + self.inner)
    }
}

/// A depth that no tree of these tokens exceeds.
fn greatest_depth(tokens: &[TokenWithSpan]) -> Result<usize, SqlError> {
    let (mut level, mut outer, mut greatest) = (Level::default(), Vec::new(), 0);
    let close = |inner: Level, around: Level| Level { inner: around.inner.max(inner.depth() + 1), ..around };
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::Whitespace(_)
            | Token::Number(..)
            | Token::SingleQuotedString(_)
            | Token::Placeholder(_) => {}
            Token::LParen | Token::LBracket | Token::LBrace if outer.len() == MAX_BRACKETS => {
                return Err(SqlError::limit(
                    format!("brackets may be nested at most {MAX_BRACKETS} deep"),
                    *span,
                ));
            }
            Token::LParen | Token::LBracket | Token::LBrace => {
                // Each `[]` after a type adds a level.
                level.links += usize::from(*token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
            }
            Token::RParen | Token::RBracket | Token::RBrace if let Some(around) = outer.pop() => {
                level = close(level, around);
            }
            Token::SemiColon if outer.is_empty() => level = Level::default(),
            Token::Comma => {
                level = Level { earlier: level.depth() - level.set_operators, links: 0, inner: 0, ..level }
            }
            Token::Word(word) => match word.keyword {
                Keyword::NoKeyword | Keyword::WHEN | Keyword::THEN => {}
                Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::MINUS => {
                    level.set_operators += 1
                }
                _ => level.links += 1,
            },
            _ => level.links += 1,
        }
        greatest = greatest.max(level.depth());
        if greatest > MAX_CHAIN {
            let message = format!(
                "an expression or a chain of queries may have at most {MAX_CHAIN} operators and keywords"
            );
            return Err(SqlError::limit(message, *span));
        }
    }
    // Brackets that are never closed fail to parse, but only once what is in them has been built.
    let unclosed = outer.into_iter().rev().fold(level, close).depth();
    Ok(greatest.max(unclosed.min(MAX_CHAIN + MAX_BRACKETS)))
}
