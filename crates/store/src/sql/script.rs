//! What can be told of SQL without parsing it: where its statements end, and what kind each is.

use keyfold_rows::sql::Tokens;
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
pub enum Verb {
    /// It starts a transaction.
    Begin,
    /// A plain COMMIT.
    Commit,
    /// A plain ROLLBACK.
    Rollback,
    /// It stores nothing.
    Read,
    /// INSERT, UPDATE or DELETE.
    Write,
    /// Anything else, such as CREATE.
    Other,
}

impl Verb {
    /// That of `statement`.
    pub fn of(statement: &str) -> Self {
        let mut tokens = Tokens::of(statement).map(|(_, token)| token).filter(|token| *token != ";");
        let is_write = |word: &str| is_one_of(word, &["insert", "update", "delete"]);
        let is_filler = |word: &str| is_one_of(word, &["work", "transaction", "tran", "and", "no", "chain"]);
        match tokens.next().unwrap_or_default() {
            word if is_one_of(word, &["begin", "start"]) => Self::Begin,
            word if is_one_of(word, &["select", "values", "show", "describe", "set"]) => Self::Read,
            word if is_write(word) => Self::Write,
            word if is_one_of(word, &["with", "explain", "("]) => {
                match from_main_word(statement).next().is_some_and(is_write) {
                    true => Self::Write,
                    false => Self::Read,
                }
            }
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

/// The tokens of `statement` from its SELECT, INSERT or the like on, which may follow EXPLAIN or WITH.
pub fn from_main_word(statement: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut last) = (0_isize, "");
    Tokens::of(statement).map(|(_, token)| token).skip_while(move |&token| {
        let before = std::mem::replace(&mut last, token);
        depth += isize::from(token == "(" && !before.is_empty()) - isize::from(token == ")");
        // A column or a subquery may have one of these as its name.
        let is_write = is_one_of(token, &["insert", "update", "delete"])
            && is_one_of(before, &["", ";", "(", ")", "explain", "analyze", "verbose"]);
        depth > 0 || !(is_write || is_one_of(token, &["select"]))
    })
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
    split_script(tokens.rest()).next().map(|query| query.text)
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
            b'"' | b'_' | b'A'..=b'Z' | b'a'..=b'z' | 0x80.. => WORD,
            _ => MARK_OR_CONSTANT,
        };
    }
    total + SPACE * spaces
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
        assert_eq!(Verb::of("COMMIT TRAN"), Verb::Commit);
        for read in ["WITH x AS (SELECT 1) SELECT max(a) update FROM x", "(SELECT 1 AS delete)"] {
            assert_eq!(Verb::of(read), Verb::Read, "{read}");
        }
        for write in [
            "WITH x (a) AS (SELECT 1) DELETE FROM t",
            "EXPLAIN (ANALYZE) UPDATE t SET a = 1",
            "(DELETE FROM t)",
        ] {
            assert_eq!(Verb::of(write), Verb::Write, "{write}");
        }
    }
}
