//! A live result as a table that redraws in place.
//!
//! It changes no mode of the terminal, so however the command ends there is nothing to restore, and the last
//! table stays on the screen.

mod columns;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use keyfold::table::Change;
use keyfold::wire::Value;
use keyfold::{Subscription, Table, Update, rows};
use unicode_width::UnicodeWidthStr;

use self::columns::{ScreenColumn, fit, fitted_widths};
use crate::output::{self, Freshness, printable};

const FRAME: Duration = Duration::from_millis(100);
const MARK_LIFE: Duration = Duration::from_secs(2);

const BOLD: &str = "\x1b[1m";
const FAINT: &str = "\x1b[2m";
const REVERSE: &str = "\x1b[7m";
const PLAIN: &str = "\x1b[0m";

/// `Some` while a table is being drawn. It then holds the client's last notice, until a commit shows that all is well.
static NOTICE: Mutex<Option<String>> = Mutex::new(None);

fn shown_notice() -> MutexGuard<'static, Option<String>> {
    NOTICE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tells of such things as a lost connection. The next frame would wipe out a line on standard error.
pub(crate) fn notice(text: &str) {
    match &mut *shown_notice() {
        Some(shown) => *shown = printable(text.as_bytes()),
        None => output::note(text),
    }
}

/// Whether standard output can be redrawn.
pub(crate) fn is_possible() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Shows `events`, a live result of `tables`, until they end. The footer counts its rows by `noun`.
pub(crate) fn run(
    tables: &[Table],
    columns: &[String],
    noun: &'static str,
    sort_key: impl Fn(&[u8]) -> Vec<u8> + 'static,
    mut events: Subscription,
) -> anyhow::Result<()> {
    let title = Vec::from_iter(tables.iter().map(Table::name)).join(", ");
    let (mut screen, freshness) =
        (Screen::new(&title, columns, noun, Box::new(sort_key)), Freshness::of(tables));
    let (mut due, mut last_frame, mut is_whole) = (Instant::now(), None, false);
    *shown_notice() = Some(String::new());
    loop {
        let wait = if is_whole { due.saturating_duration_since(Instant::now()) } else { FRAME };
        if let Some(update) = events.recv_update_timeout(wait)? {
            is_whole = matches!(update, Update::Ready(_) | Update::Commit(_));
            screen.take_in(&update);
            shown_notice().iter_mut().filter(|_| is_whole).for_each(String::clear);
        }
        let now = Instant::now();
        if is_whole && now >= due {
            due = now + FRAME;
            let trouble = freshness
                .outage()
                .map(|_| "the store is out of reach".into())
                .or_else(|| shown_notice().clone());
            let size = terminal_size();
            let frame = (size, screen.lines(size, &trouble.unwrap_or_default(), now));
            if last_frame.as_ref() != Some(&frame) {
                // What was on the screen scrolls away rather than being written over.
                let scroll = if last_frame.is_none() { size.1 - 1 } else { 0 };
                draw(scroll, &last_frame.insert(frame).1)?;
            }
        }
    }
}

/// Columns and lines. A terminal that does not know says 0.
fn terminal_size() -> (usize, usize) {
    let size =
        rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
}

/// One write, with wrapping off in case the terminal measures some character differently.
fn draw(scroll: usize, lines: &[String]) -> io::Result<()> {
    let body: String = lines.iter().map(|line| format!("\x1b[2K{line}\r\n")).collect();
    let mut stdout = io::stdout().lock();
    stdout.write_all(format!("{}\x1b[H\x1b[?7l{body}\x1b[?7h\x1b[J", "\n".repeat(scroll)).as_bytes())?;
    stdout.flush()
}

type SortKey = Box<dyn Fn(&[u8]) -> Vec<u8>>;

struct Screen {
    title: String,
    noun: &'static str,
    sort_key: SortKey,
    columns: Vec<ScreenColumn>,
    /// Every row, by its sort key and its key.
    rows: BTreeMap<(Vec<u8>, Vec<u8>), ScreenRow>,
    /// See [`keyfold::Token::errors`].
    errors: u64,
    /// The cells of the last frame, by key.
    drawn: HashMap<Vec<u8>, Vec<ScreenCell>>,
    frames: u64,
    is_ready: bool,
}

struct ScreenRow {
    json: Vec<u8>,
    /// The frame that first showed its current value, or `None` if that is still the snapshot's.
    changed_for: Option<u64>,
}

struct ScreenCell {
    value: Value<'static>,
    text: String,
    mark: Option<(char, Instant)>,
}

impl Screen {
    fn new(title: &str, columns: &[String], noun: &'static str, sort_key: SortKey) -> Self {
        Self {
            title: printable(title.as_bytes()),
            noun,
            sort_key,
            columns: columns.iter().map(|name| ScreenColumn::new(printable(name.as_bytes()))).collect(),
            rows: BTreeMap::new(),
            errors: 0,
            drawn: HashMap::new(),
            frames: 0,
            is_ready: false,
        }
    }

    fn take_in(&mut self, update: &Update) {
        match update {
            Update::Changes(changes) => changes.iter().for_each(|change| self.change(change)),
            Update::Ready(token) | Update::Commit(token) => {
                (self.is_ready, self.errors) = (true, token.errors())
            }
            Update::Reset => (self.rows, self.is_ready) = Default::default(),
        }
    }

    fn change(&mut self, Change { key, old, new, .. }: Change<'_>) {
        if let Some(old) = old {
            self.rows.remove(&((self.sort_key)(old), key.into()));
        }
        if let Some(json) = new {
            let row = ScreenRow { json: json.into(), changed_for: self.is_ready.then_some(self.frames) };
            self.rows.insert(((self.sort_key)(json), key.into()), row);
        }
    }

    /// The next frame. It leaves the terminal's last line to the cursor.
    fn lines(&mut self, (width, height): (usize, usize), trouble: &str, now: Instant) -> Vec<String> {
        let visible = self.rows.iter().take(height.saturating_sub(3).max(1));
        let rows: Vec<_> = visible.map(|((_, key), row)| (key.clone(), self.cells(key, row, now))).collect();
        for (column, cell) in rows.iter().flat_map(|(_, cells)| cells.iter().enumerate()) {
            self.columns[column].widen_for(&cell.value, &cell.text);
        }
        let widths = fitted_widths(&self.columns, width);
        let aligned = |column: usize, cell: &ScreenCell| {
            self.columns[column].cell(&cell.value, &cell.text, widths[column])
        };

        let heading = self.columns.iter().zip(&widths).map(|(column, &width)| column.heading(width));
        let mut lines = vec![format!("{BOLD}{}{PLAIN}", heading.collect::<Vec<_>>().join("  "))];
        lines.extend(rows.iter().map(|(_, cells)| {
            let cells = cells.iter().take(widths.len()).enumerate().map(|(column, cell)| match cell.mark {
                Some((mark, _)) => format!("{REVERSE}{}{mark}{PLAIN}", aligned(column, cell)),
                None => aligned(column, cell) + " ",
            });
            cells.collect::<Vec<_>>().join(" ")
        }));
        let footer = self.footer(rows.len(), widths.len(), trouble, width);
        lines.push(format!("{FAINT}{}{PLAIN}", fit(&footer, width.min(footer.width()))));
        lines.truncate(height - 1);
        (self.drawn, self.frames) = (rows.into_iter().collect(), self.frames + 1);
        lines
    }

    /// A cell is marked for a while after it differs from the last frame, or its row comes into view changed.
    fn cells(&self, key: &[u8], row: &ScreenRow, now: Instant) -> Vec<ScreenCell> {
        let (drawn, is_fresh) = (self.drawn.get(key), row.changed_for == Some(self.frames));
        let members = rows::members(&row.json).unwrap_or_default();
        let cells = members.iter().take(self.columns.len()).enumerate().map(|(column, (_, raw))| {
            let value = raw.value().into_owned();
            let mark = match (drawn.and_then(|cells| cells.get(column)), &value) {
                (Some(last), _) if last.value == value => {
                    last.mark.filter(|(_, since)| now - *since < MARK_LIFE)
                }
                (Some(ScreenCell { value: Value::Number(last), .. }), Value::Number(number)) => {
                    Some((if number > last { '↑' } else { '↓' }, now))
                }
                (Some(_), _) => Some(('*', now)),
                (None, _) => is_fresh.then_some(('*', now)),
            };
            ScreenCell { text: printable(output::shown(&value, *raw)), value, mark }
        });
        cells.collect()
    }

    /// What matters most comes first, since a narrow terminal leaves out the rest.
    fn footer(&self, rows: usize, columns: usize, trouble: &str, width: usize) -> String {
        let (all_rows, all_columns, noun) = (self.rows.len(), self.columns.len(), self.noun);
        let parts = [
            (!trouble.is_empty()).then(|| format!("STALE: {trouble}")),
            (self.errors > 0).then(|| output::left_out(self.errors)),
            Some(match all_rows {
                1 => format!("1 {noun}"),
                _ if rows < all_rows => format!("{rows}/{all_rows} {noun}s"),
                _ => format!("{all_rows} {noun}s"),
            }),
            (columns < all_columns).then(|| format!("{columns}/{all_columns} columns")),
            (!self.title.is_empty()).then(|| format!("watching {}", self.title)),
            Some("Ctrl-C quits".into()),
        ];
        let mut parts: Vec<String> = parts.into_iter().flatten().collect();
        while parts.len() > 1 && parts.join(" · ").width() > width {
            parts.pop();
        }
        parts.join(" · ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn screen(rows: &[(&str, i64)]) -> Screen {
        let query = keyfold::Query::new("city", "count").unwrap().order_by("count:desc").unwrap();
        let (order, columns) =
            (keyfold::view::RowOrder::new(&query).unwrap(), Vec::from_iter(query.columns()));
        let mut screen = Screen::new("t", &columns, "group", Box::new(move |row| order.sort_key(row)));
        rows.iter().for_each(|&(city, count)| set(&mut screen, city, None, count));
        screen.is_ready = true;
        screen
    }

    fn set(screen: &mut Screen, city: &str, old: Option<i64>, new: i64) {
        let row = |count| serde_json::json!({"city": city, "count": count}).to_string().into_bytes();
        screen.change(Change::between(city.as_bytes(), old.map(row).as_deref(), Some(&row(new))).unwrap());
    }

    fn shown(screen: &mut Screen, size: (usize, usize), now: Instant) -> Vec<String> {
        let unstyled = |line: String| {
            [BOLD, FAINT, REVERSE, PLAIN].iter().fold(line, |line, style| line.replace(style, ""))
        };
        screen.lines(size, "", now).into_iter().map(|line| unstyled(line).trim_end().into()).collect()
    }

    #[test]
    fn changed_cells_are_marked_for_a_while_and_rows_keep_the_order() {
        let (mut screen, now) = (screen(&[("Oslo", 9), ("Rome", 10)]), Instant::now());
        assert_eq!(shown(&mut screen, (80, 24), now)[..3], ["city  count", "Rome     10", "Oslo      9"]);
        set(&mut screen, "Oslo", Some(9), 11);
        set(&mut screen, "Bern", None, 1);
        assert_eq!(shown(&mut screen, (80, 24), now)[1..4], ["Oslo     11↑", "Rome     10", "Bern*     1*"]);
        assert_eq!(shown(&mut screen, (80, 24), now + FRAME)[1], "Oslo     11↑");
        assert_eq!(shown(&mut screen, (80, 24), now + MARK_LIFE)[1], "Oslo     11");
    }

    #[test]
    fn what_does_not_fit_is_cut_and_said() {
        let mut screen = screen(&[("東京都千代田区丸の内一丁目", 123_456), ("b", 2), ("c", 1)]);
        let lines = shown(&mut screen, (19, 5), Instant::now());
        assert_eq!(lines, ["city         count", "東京都千…   123456", "b                2", "2/3 groups"]);
        for (width, height) in (1..40).flat_map(|width| (1..8).map(move |height| (width, height))) {
            let lines = shown(&mut screen, (width, height), Instant::now());
            assert!(lines.len() < height && lines.iter().all(|line| line.width() <= width), "{lines:?}");
        }
    }

    #[test]
    fn control_characters_are_spelled_out() {
        let lines = shown(&mut screen(&[("\x1b[2J\u{9b}\n", 2), ("", 1)]), (80, 24), Instant::now());
        assert!(lines[1].starts_with(r"\u001b[2J\u009b\n") && lines[2].starts_with(r#""" "#), "{lines:?}");
    }
}
