//! How wide each column is, and how a cell sits in it.

use keyfold::wire::Value;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Before any column is left out, names, text and fractions (with their point) are cut to these widths.
const NARROWEST_NAME: usize = 16;
const NARROWEST_TEXT: usize = 8;
const NARROWEST_FRACTION: usize = 4;
/// After each cell come its mark and a space.
const GUTTER: usize = 2;

/// A column, and the widest of what it has shown. Widths only grow, so that the table does not jitter.
pub(super) struct ScreenColumn {
    name: String,
    text: usize,
    whole: usize,
    fraction: usize,
}

impl ScreenColumn {
    pub(super) fn new(name: String) -> Self {
        Self { name, text: 0, whole: 0, fraction: 0 }
    }

    /// Makes room for `value`, which is shown as `text`.
    pub(super) fn widen_for(&mut self, value: &Value<'_>, text: &str) {
        match point_of(value, text) {
            Some(point) => {
                self.whole = self.whole.max(point);
                self.fraction = self.fraction.max(text.len() - point);
            }
            None => self.text = self.text.max(text.width()),
        }
    }

    pub(super) fn heading(&self, width: usize) -> String {
        let indent = if self.text == 0 { width.saturating_sub(self.name.width()) } else { 0 };
        fit(&format!("{:indent$}{}", "", self.name), width)
    }

    /// Text starts at the left, and numbers line up at their points.
    pub(super) fn cell(&self, value: &Value<'_>, text: &str, width: usize) -> String {
        let point_at = width.saturating_sub(self.fraction).max(self.whole);
        let indent = point_of(value, text).filter(|_| point_at <= width).map_or(0, |point| point_at - point);
        fit(&format!("{}{text}", " ".repeat(indent)), width)
    }

    /// The width nearest to `cap` that this column can be shown in.
    fn width_under(&self, cap: usize) -> usize {
        let width = |name, text, fraction| {
            self.name.width().min(name).max(self.text.min(text)).max(self.whole + self.fraction.min(fraction))
        };
        cap.clamp(
            width(NARROWEST_NAME, NARROWEST_TEXT, NARROWEST_FRACTION),
            width(usize::MAX, usize::MAX, usize::MAX),
        )
    }
}

/// Where the fraction of a number, or of null, starts. With an exponent, no digit may be cut.
fn point_of(value: &Value<'_>, text: &str) -> Option<usize> {
    let point = text.find('.').filter(|_| !text.contains('e')).unwrap_or(text.len());
    matches!(value, Value::Null | Value::Number(_)).then_some(point)
}

/// The widths of as many columns as fit in the terminal. The widest give way first.
pub(super) fn fitted_widths(columns: &[ScreenColumn], terminal: usize) -> Vec<usize> {
    let widths = |count: usize, cap| columns[..count].iter().map(move |column| column.width_under(cap));
    let fits = |count, cap| widths(count, cap).map(|width| width + GUTTER).sum::<usize>() <= terminal + 1;
    let Some(count) = (1..=columns.len()).take_while(|&count| fits(count, 0)).last() else {
        return vec![terminal.saturating_sub(1)];
    };
    widths(count, (0..terminal).take_while(|&cap| fits(count, cap)).last().unwrap_or(0)).collect()
}

/// `text` in exactly `width` columns of the terminal: padded, or cut with an ellipsis.
pub(super) fn fit(text: &str, width: usize) -> String {
    let mut text = text.to_owned();
    if text.width() > width {
        let mut used = 0;
        let end = text.char_indices().find(|(_, character)| {
            used += character.width().unwrap_or(0);
            used >= width
        });
        text.truncate(end.map_or(text.len(), |(at, _)| at));
        text.extend((width > 0).then_some('…'));
    }
    let padding = " ".repeat(width.saturating_sub(text.width()));
    text + &padding
}

#[test]
fn numbers_line_up_at_their_points_and_lose_only_their_fractions() {
    let mut column = ScreenColumn::new("avg".into());
    let numbers = [1234.5, 0.015625, -3.0].map(Value::from);
    numbers.iter().for_each(|number| column.widen_for(number, &number.to_string()));
    let shown = |terminal| {
        let width = fitted_widths(std::slice::from_ref(&column), terminal)[0];
        numbers.each_ref().map(|number| column.cell(number, &number.to_string(), width))
    };
    assert_eq!(shown(80), ["1234.5     ", "   0.015625", "  -3       "]);
    assert_eq!(shown(9), ["1234.5  ", "   0.01…", "  -3    "]);
}
