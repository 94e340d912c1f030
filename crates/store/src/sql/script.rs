//! What can be told of SQL without parsing it: where its statements end, and what kind each is.

use keyfold_table::Error;

/// One statement of a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScriptStatement<'a> {
    /// Its text, without the comments before it or the semicolon after it.
    pub text: &'a str,
    /// The line of the script on which it starts, from 1.
    pub line: usize,
    /// Whether a semicolon ends it. Only a script's last statement can lack one, and a shell then waits for more.
    pub is_terminated: bool,
    /// The characters before it on its line.
    indent: usize,
}

impl ScriptStatement<'_> {
    /// Whether it stores nothing, going by its words. Stopping it early then loses only its rows.
    pub fn only_reads(&self) -> bool {
        matches!(Verb::of(self.text), Verb::Read)
    }

    /// `error`, which this statement caused, as an error of its script.
    pub fn locate(&self, error: Error) -> Error {
        match self.renumbered(&error.to_string()) {
            _ if (self.line, self.indent) == (1, 0) => error,
            Some(message) => Error::new(error.kind(), message),
            None => error.followed_by(format!("\nin the statement at line {}", self.line)),
        }
    }

    /// `message` with the script's line and column, if it ends by pointing into this statement.
    fn renumbered(&self, message: &str) -> Option<String> {
        let (first, excerpt) = message.split_once('\n').filter(|_| message.ends_with('^'))?;
        let (cause, place) = first.rsplit_once(" line ")?;
        let (line, column) = place.split_once(", column ")?;
        let (line, column) = (line.parse::<usize>().ok()?, column.parse::<usize>().ok()?);
        let column = column.checked_add(if line == 1 { self.indent } else { 0 })?;
        Some(format!("{cause} line {}, column {column}\n{excerpt}", line.checked_add(self.line - 1)?))
    }
}

/// The statements of `script`. A semicolon in quotes or in a comment ends none, and empty ones are left out.
pub fn split_script(script: &str) -> impl Iterator<Item = ScriptStatement<'_>> {
    let (mut tokens, mut line, mut indent, mut counted) = (Tokens::of(script), 1, 0, 0);
    std::iter::from_fn(move || {
        let (start, _) = tokens.find(|(_, token)| *token != ";")?;
        let end = tokens.find(|(_, token)| *token == ";").map(|(end, _)| end);
        let passed = &script[counted..start];
        line += memchr::memchr_iter(b'\n', passed.as_bytes()).count();
        indent = match passed.rsplit_once('\n') {
            Some((_, last)) => last.chars().count(),
            None => indent + passed.chars().count(),
        };
        counted = start;
        let text = script[start..end.unwrap_or(script.len())].trim_end();
        Some(ScriptStatement { text, line, is_terminated: end.is_some(), indent })
    })
}

/// What a statement does, going by its words. No right is granted on this evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Begin,
    Commit,
    Rollback,
    Read,
    /// INSERT, UPDATE or DELETE.
    Write,
    Other,
}

impl Verb {
    pub(super) fn of(statement: &str) -> Self {
        let mut tokens = Tokens::of(statement).map(|(_, token)| token).filter(|token| *token != ";");
        let is_write = |word: &str| is_one_of(word, &["insert", "update", "delete"]);
        let is_filler = |word: &str| is_one_of(word, &["work", "transaction", "and", "no", "chain"]);
        match tokens.next().unwrap_or_default() {
            word if is_one_of(word, &["begin", "start"]) => Self::Begin,
            word if is_one_of(word, &["select", "values", "show", "describe", "set"]) => Self::Read,
            word if is_write(word) => Self::Write,
            word if is_one_of(word, &["with", "explain", "("]) => match tokens.any(is_write) {
                true => Self::Write,
                false => Self::Read,
            },
            word if is_one_of(word, &["commit", "end", "rollback", "abort"]) => {
                let rest = Vec::from_iter(tokens.take(5));
                let chains = rest.iter().any(|word| is_one_of(word, &["and"]))
                    && !rest.iter().any(|word| is_one_of(word, &["no"]));
                match is_one_of(word, &["commit", "end"]) {
                    _ if chains || rest.len() > 4 || !rest.into_iter().all(is_filler) => Self::Other,
                    true => Self::Commit,
                    false => Self::Rollback,
                }
            }
            _ => Self::Other,
        }
    }
}

fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// The query of a CREATE VIEW, as it was written.
pub(super) fn query_of_view(statement: &str) -> Option<&str> {
    let (mut tokens, mut last) = (Tokens::of(statement), "");
    // The view, or a column of it, may be called "as".
    tokens.find(|&(_, token)| {
        let before = std::mem::replace(&mut last, token);
        is_one_of(token, &["as"]) && !is_one_of(before, &["view", "exists", ".", "(", ","])
    })?;
    split_script(&statement[tokens.at..]).next().map(|query| query.text)
}

/// About the most memory that `statement` takes while it is parsed and planned.
pub(super) fn parsed_len(statement: &str) -> usize {
    // The parser has a token for each space, and a node of some hundred bytes for each of the others.
    const SPACE: usize = 128;
    const MARK_OR_CONSTANT: usize = 512;
    const WORD: usize = 1536;
    const QUERY: usize = 10 << 10;
    const COPIES_OF_TEXT: usize = 4;
    let (mut total, mut spaces) = (COPIES_OF_TEXT * statement.len(), statement.len());
    for (_, token) in Tokens::of(statement) {
        spaces -= token.len();
        total += match token.as_bytes()[0] {
            _ if is_one_of(token, &["select", "values"]) => QUERY,
            first if first == b'"' || (is_in_word(first) && !first.is_ascii_digit()) => WORD,
            _ => MARK_OR_CONSTANT,
        };
    }
    total + SPACE * spaces
}

/// Words, quoted text and single marks, each with its offset. What is never closed is one token, up to the end.
struct Tokens<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Tokens<'a> {
    fn of(text: &'a str) -> Self {
        Self { text, at: 0 }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = (usize, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let rest = self.text[self.at..].trim_start();
            let (start, bytes) = (self.text.len() - rest.len(), rest.as_bytes());
            let (len, is_comment) = match bytes {
                [] => return None,
                [b'-', b'-', ..] => (Some(rest.find(['\n', '\r']).unwrap_or(rest.len())), true),
                [b'/', b'*', ..] => (comment_len(bytes), true),
                [b'\'' | b'"', ..] => (quoted_len(bytes, false), false),
                [b'e' | b'E', b'\'', ..] => (quoted_len(&bytes[1..], true).map(|len| len + 1), false),
                [b'$', ..] => (dollar_quoted_len(rest), false),
                [first, ..] if is_in_word(*first) => {
                    (bytes.iter().position(|&byte| !is_in_word(byte) && byte != b'$'), false)
                }
                _ => (Some(1), false),
            };
            self.at = start + len.unwrap_or(rest.len());
            if !is_comment || len.is_none() {
                return Some((start, &self.text[start..self.at]));
            }
        }
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn quoted_len(text: &[u8], has_escapes: bool) -> Option<usize> {
    let (quote, mut at) = (text[0], 1);
    loop {
        at += memchr::memchr2(quote, if has_escapes { b'\\' } else { quote }, text.get(at..)?)?;
        if text[at] == quote && text.get(at + 1) != Some(&quote) {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// Comments nest.
fn comment_len(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1_usize, 2);
    while depth > 0 {
        (depth, at) = match text.get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}

/// The length of `$tag$…$tag$`, or of a parameter such as `$1`.
fn dollar_quoted_len(text: &str) -> Option<usize> {
    let name_end = 1 + text.bytes().skip(1).take_while(|&byte| is_in_word(byte)).count();
    if text.as_bytes().get(name_end) != Some(&b'$') {
        return Some(name_end);
    }
    let (tag, rest) = text.split_at(name_end + 1);
    Some(rest.find(tag)? + 2 * tag.len())
}

#[cfg(test)]
mod tests {
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    #[test]
    fn only_a_bare_semicolon_ends_a_statement() {
        let script =
            "-- a;\nSELECT ';''', \"a;\" /* ; /* ; */ ; */;;\n\nSELECT E'\\';', $x$;$$;$x$, $1;\nSELECT 'a;";
        let found = split_script(script).map(|it| (it.text, it.line, it.is_terminated));
        let expected = [
            ("SELECT ';''', \"a;\" /* ; /* ; */ ; */", 2, true),
            ("SELECT E'\\';', $x$;$$;$x$, $1", 4, true),
            ("SELECT 'a;", 5, false),
        ];
        assert_eq!(Vec::from_iter(found), expected);
        assert_eq!(split_script(" ; -- nothing").count(), 0);
        assert!(split_script("-- a\rSELECT 1;\rSELECT 2").map(|it| it.text).eq(["SELECT 1", "SELECT 2"]));
    }

    #[test]
    fn a_statement_splits_into_itself() {
        fn holds(picks: Vec<u8>) -> bool {
            let parts = ["'", "\"", ";", "$", "$a$", "e", "\\", "--", "\n", "/*", "*/", "é", " ", "1"];
            let script = String::from_iter(picks.iter().map(|&pick| parts[usize::from(pick) % parts.len()]));
            split_script(&script).all(|one| split_script(one.text).map(|it| it.text).eq([one.text]))
        }
        QuickCheck::new().rng(Gen::from_size_and_seed(20, 1)).tests(5000).quickcheck(holds as fn(_) -> bool);
    }

    #[test]
    fn only_a_plain_commit_or_rollback_ends_a_transaction() {
        let verbs =
            ["commit;", "END WORK AND NO CHAIN", "abort", "COMMIT AND CHAIN", "ROLLBACK TO a"].map(Verb::of);
        assert_eq!(verbs, [Verb::Commit, Verb::Commit, Verb::Rollback, Verb::Other, Verb::Other]);
    }
}
