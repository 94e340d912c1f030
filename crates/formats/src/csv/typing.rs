//! Whether a column is numeric or text.

use std::borrow::Cow;

use keyfold_rows::parse::short_number;
use keyfold_wire::Number;

use super::number::{Form, Style, unpadded};
use super::split::RowBlock;
use crate::error::ProblemAt;
use crate::quote::quoted;
use crate::{Decimal, Problem};

/// The type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ColumnKind {
    Numeric(Style),
    Text,
}

/// A cell that a message may quote.
#[derive(Clone, Debug)]
pub(crate) struct Example {
    pub(crate) offset: usize,
    pub(crate) cell: String,
}

/// The first cell of each [`Form`] in a column.
#[derive(Clone, Debug, Default)]
pub(crate) struct Evidence([Option<Box<Example>>; Form::COUNT]);

/// What a file says about all its numbers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Convention {
    /// The decimal mark that the user named.
    pub(crate) decimal: Option<Decimal>,
    /// The delimiter is a semicolon, which suggests that commas mark decimals.
    pub(crate) semicolons: bool,
    /// Some column has decimal commas beyond doubt.
    pub(crate) has_decimal_commas: bool,
}

const NOT_POINT: [Form; 3] = [Form::Text, Form::Comma, Form::PointThousands];
const NOT_COMMA: [Form; 3] = [Form::Text, Form::Point, Form::CommaThousands];
const NUMBERS: [Form; 7] = {
    use Form::*;
    [Whole, Point, PointOrThousands, Comma, CommaOrThousands, CommaThousands, PointThousands]
};

impl Evidence {
    pub(crate) fn has(&self, form: Form) -> bool {
        self.0[form as usize].is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    pub(crate) fn has_number(&self) -> bool {
        self.first(&NUMBERS).is_some()
    }

    fn first(&self, forms: &[Form]) -> Option<&Example> {
        forms.iter().filter_map(|&form| self.0[form as usize].as_deref()).min_by_key(|example| example.offset)
    }

    pub(crate) fn add(&mut self, cell: &[u8], offset: usize) {
        self.0[Form::of(cell) as usize]
            .get_or_insert_with(|| Box::new(Example { offset, cell: quoted(cell) }));
    }

    /// Looks at a column of `block`, but not at the rows in `skipped`, which is sorted. If it `is_numeric`, only its
    /// numbers count.
    pub(crate) fn add_column(
        &mut self,
        block: &RowBlock<'_>,
        column: usize,
        nulls: &[String],
        skipped: &[usize],
        is_numeric: bool,
    ) {
        // Once a column is text, only its first block is searched for a number that would merit a note.
        if self.has(Form::Text) {
            return;
        }
        let mark = if self.has(Form::Comma) { b',' } else { b'.' };
        block.each_span(column, |row, start, end| {
            let quote =
                usize::from(end - start >= 2 && block.layout.syntax.quotes && block.text[start] == b'"');
            let inner = &block.text[start + quote..end - quote];
            let known = match short_number(block.text, start + quote, end - quote, mark) {
                Some((_, 0)) => self.has(Form::Whole),
                Some(_) => mark == b',' || self.has(Form::Point),
                None if self.has(Form::Text) => !inner.first().is_some_and(u8::is_ascii_digit),
                None => self.has(Form::Point) && Number::parse_bytes(inner).is_some(),
            };
            if !known && skipped.binary_search(&row).is_err() {
                let cell = block.cell(row, column);
                let written = if is_numeric { unpadded(&cell.text()).into() } else { Cow::from(cell.inner) };
                if !cell.is_null(nulls) && (!is_numeric || Form::of(&written).is_number()) {
                    self.add(&written, block.row_offset(row));
                }
            }
            true
        });
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = own.take().into_iter().chain(other).min_by_key(|example| example.offset);
        }
    }

    /// Whether the column is numeric with decimal commas, whatever the other columns hold.
    pub(crate) fn proves_decimal_commas(&self) -> bool {
        self.has(Form::Comma) && self.first(&NOT_COMMA).is_none()
    }

    /// The type of the column `name`, or the cell that leaves it in doubt.
    pub(crate) fn kind(&self, name: &str, convention: Convention) -> Result<ColumnKind, ProblemAt> {
        let fits = |style, misfits: &[Form]| {
            Ok(if self.has_number() && self.first(misfits).is_none() {
                ColumnKind::Numeric(style)
            } else {
                ColumnKind::Text
            })
        };
        let doubt = |Example { offset, cell }: &Example| {
            let problem = Problem::AmbiguousNumber { column: quoted(name), cell: cell.clone() };
            Err(ProblemAt { offset: *offset, problem })
        };
        let file_has_commas = convention.semicolons && convention.has_decimal_commas;
        match convention.decimal {
            Some(Decimal::Point) => fits(Style::Thousands, &NOT_POINT),
            Some(Decimal::Comma) => fits(Style::Comma, &NOT_COMMA),
            None if convention.semicolons && self.proves_decimal_commas() => {
                Ok(ColumnKind::Numeric(Style::Comma))
            }
            None if self.first(&NOT_POINT).is_some() => Ok(ColumnKind::Text),
            None => match self.first(&[Form::CommaOrThousands, Form::CommaThousands]) {
                Some(_) if file_has_commas && self.first(&NOT_COMMA).is_none() => {
                    Ok(ColumnKind::Numeric(Style::Comma))
                }
                Some(example) => doubt(example),
                None => match self.first(&[Form::PointOrThousands]) {
                    Some(example) if file_has_commas && !self.has(Form::Point) => doubt(example),
                    _ => fits(Style::Plain, &[]),
                },
            },
        }
    }

    /// How the numbers are written, in a column that no one style fits.
    pub(crate) fn likely_style(&self, convention: Convention) -> Style {
        match convention.decimal {
            Some(Decimal::Comma) => Style::Comma,
            Some(Decimal::Point) => Style::Thousands,
            None if convention.semicolons && self.has(Form::Comma) => Style::Comma,
            None => Style::Plain,
        }
    }

    /// The first cell that is no number, in a column that is text.
    pub(crate) fn cause_of_text(&self, convention: Convention) -> Option<&Example> {
        self.first(if self.likely_style(convention) == Style::Comma { &NOT_COMMA } else { &NOT_POINT })
    }
}
