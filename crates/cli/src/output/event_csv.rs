//! Events as CSV. The header is printed before any row is known, so a table's value stays in one cell.

use keyfold::Token;
use keyfold::formats::{CsvLine, quoted};
use keyfold::rows::{self, Raw};
use keyfold::table::Change;

use super::Out;

pub(super) struct EventCsv {
    line: CsvLine,
    /// The columns between `event` and `position`.
    width: usize,
    is_result: bool,
}

impl EventCsv {
    /// Prints the header, for a `result` with these columns or else for a table's rows.
    pub(super) fn start(out: &mut Out, result: Option<&[String]>) -> anyhow::Result<Self> {
        let columns = result.map_or(["key", "old", "value"].map(String::from).into(), Vec::from);
        let own_name = |name: &str| {
            let mut names = std::iter::successors(Some(name.to_owned()), |name| Some(format!("_{name}")));
            names.find(|name| !columns.contains(name))
        };
        let mut line = CsvLine::default();
        let (first, last) = (own_name("event"), own_name("position"));
        first.iter().chain(&columns).chain(&last).for_each(|name| line.untyped(name.as_bytes()));
        line.emit(&mut |line| out.line(line))?;
        Ok(Self { line, width: columns.len(), is_result: result.is_some() })
    }

    /// A row of a result shows its new cells, or its last ones if it is removed.
    pub(super) fn change(&mut self, out: &mut Out, event: &str, change: &Change<'_>) -> anyhow::Result<()> {
        self.line.untyped(event.as_bytes());
        if self.is_result {
            let members = change.new.or(change.old).and_then(rows::members).unwrap_or_default();
            members.into_iter().for_each(|(_, cell)| self.line.field(cell));
        } else {
            for cell in [Some(change.key), change.old, change.new] {
                anyhow::ensure!(
                    cell.is_none_or(|bytes| str::from_utf8(bytes).is_ok()),
                    "the row {} is not UTF-8, which CSV cannot hold; use --output jsonl",
                    quoted(change.key)
                );
                self.cell(cell);
            }
        }
        self.end(out, None)
    }

    /// `ready`, `commit` or `reset`.
    pub(super) fn mark(&mut self, out: &mut Out, event: &str, token: Option<&Token>) -> anyhow::Result<()> {
        self.line.untyped(event.as_bytes());
        (0..self.width).for_each(|_| self.cell(None));
        self.end(out, token)
    }

    fn cell(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.line.untyped(bytes),
            None => self.line.field(Raw::default()),
        }
    }

    fn end(&mut self, out: &mut Out, token: Option<&Token>) -> anyhow::Result<()> {
        self.cell(token.map(Token::to_string).as_deref().map(str::as_bytes));
        Ok(self.line.emit(&mut |line| out.line(line))?)
    }
}
