//! Decodes one field of a block into a [`Column`].

use keyfold_index::Result;
use keyfold_rows::parse::{ColumnBuffer, POWERS_OF_TEN, raw_field};
use keyfold_rows::{Column, Raw, Value};

use crate::encoding::{Presence, Span};
use crate::leaf::{LeafColumn, Numbers, TextColumn, most_len, put_value};
use crate::schema::Location;
use crate::shapes::Action;
use crate::text_buffer::TextBuffer;
use crate::{Block, ColumnRun};

/// If fewer than one row in so many is wanted, each is read by itself.
const SPARSE: usize = 16;

/// Reads one field, by the rules of [`Fields`](keyfold_rows::Fields). It keeps its buffers from block to block.
#[derive(Debug, Default)]
pub struct FieldReader {
    name: String,
    holding: Holding,
    mantissas: Vec<i64>,
    spans: Vec<Span>,
    bytes: Vec<u8>,
    values: Vec<Value<'static>>,
    /// Empty if no row is null.
    nulls: Vec<bool>,
    mixed: ColumnBuffer,
    spare_integers: Vec<i64>,
    spare_spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Holding {
    Numbers(u8),
    Texts,
    Values,
    #[default]
    Mixed,
}

impl FieldReader {
    /// A reader of the field `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The values that were last read, one for each row that was asked for.
    #[inline]
    pub fn column(&self) -> Column<'_> {
        let nulls = (!self.nulls.is_empty()).then_some(&self.nulls[..]);
        match self.holding {
            Holding::Numbers(scale) => Column::Numbers { mantissas: &self.mantissas, scale, nulls },
            Holding::Texts => Column::Texts { bytes: &self.bytes, spans: &self.spans, nulls },
            Holding::Values => Column::Values(&self.values),
            Holding::Mixed => self.mixed.column(&[]),
        }
    }

    /// Reads the field in `rows`, which must rise, and be [shredded](crate::Form::Shredded).
    pub fn read(&mut self, run: &ColumnRun, block: &Block<'_>, rows: &[usize]) -> Result<()> {
        let (location, mut columns) = (block.schema.locate(&self.name), Vec::new());
        location.field.map(|field| block.leaf(field, &mut columns)).transpose()?;
        self.nulls.clear();
        self.bytes.clear();
        match &columns[..] {
            _ if location.in_rest || location.anywhere || rows.len() < block.rows() / SPARSE => {}
            [] => {
                self.mantissas.clear();
                self.mantissas.resize(rows.len(), 0);
                self.nulls.resize(rows.len(), true);
                self.holding = Holding::Numbers(0);
                return Ok(());
            }
            [LeafColumn::Numbers(numbers)] if let Some(scale) = numbers.common_scale => {
                self.read_numbers(numbers, scale, block.rows(), rows);
                return Ok(());
            }
            [LeafColumn::Strings(strings)] => {
                self.read_strings(strings, block.rows(), rows);
                return Ok(());
            }
            [LeafColumn::Json(json)] if json.texts.is_small_dictionary() => {
                self.read_repeated_json(json, block.rows(), rows);
                return Ok(());
            }
            _ => {}
        }
        self.read_each(run, block, location, &columns, rows)
    }

    fn read_numbers(&mut self, numbers: &Numbers<'_>, scale: u8, len: usize, rows: &[usize]) {
        numbers.mantissas.unpack(&mut self.mantissas);
        if numbers.scales.constant().is_none() {
            let mut factors = [1; 32];
            (0..=usize::from(scale)).for_each(|own| factors[own] = POWERS_OF_TEN[usize::from(scale) - own]);
            numbers.scales.unpack(&mut self.spare_integers);
            for (mantissa, &own) in self.mantissas.iter_mut().zip(&self.spare_integers) {
                *mantissa = mantissa.wrapping_mul(factors[own as usize % 32]);
            }
        }
        arrange(&mut self.mantissas, &mut self.spare_integers, &mut self.nulls, &numbers.presence, len, rows);
        self.holding = Holding::Numbers(scale);
    }

    fn read_strings(&mut self, strings: &TextColumn<'_>, len: usize, rows: &[usize]) {
        self.spans.clear();
        strings.texts.put_stored(&mut self.bytes, &mut self.spans);
        if strings.has_escapes {
            self.spans.iter_mut().for_each(|span| unescape(span, &mut self.bytes));
        }
        // The grouper reads short text with one wide load.
        self.bytes.extend_from_slice(&[0; 16]);
        if let Some(codes) = &strings.texts.codes {
            std::mem::swap(&mut self.spans, &mut self.spare_spans);
            codes.unpack(&mut self.spare_integers);
            let span_of = |&code: &i64| self.spare_spans.get(code as usize).copied().unwrap_or_default();
            self.spans.clear();
            self.spans.extend(self.spare_integers.iter().map(span_of));
        }
        arrange(&mut self.spans, &mut self.spare_spans, &mut self.nulls, &strings.presence, len, rows);
        self.holding = Holding::Texts;
    }

    /// Parses each distinct value once. They are usually booleans.
    fn read_repeated_json(&mut self, json: &TextColumn<'_>, len: usize, rows: &[usize]) {
        self.spans.clear();
        json.texts.put_stored(&mut self.bytes, &mut self.spans);
        let parse = |&[start, end]: &Span| {
            Raw::from_valid(&self.bytes[start as usize..end as usize]).value().into_owned()
        };
        let distinct: Vec<_> = self.spans.iter().map(parse).collect();
        json.texts.codes.iter().for_each(|codes| codes.unpack(&mut self.mantissas));
        arrange(&mut self.mantissas, &mut self.spare_integers, &mut self.nulls, &json.presence, len, rows);
        self.values.clear();
        self.values.extend(self.mantissas.iter().enumerate().map(|(at, &code)| {
            distinct
                .get(code as usize)
                .filter(|_| self.nulls.get(at) != Some(&true))
                .map_or(Value::Null, Value::clone)
        }));
        self.holding = Holding::Values;
    }

    fn read_each(
        &mut self,
        run: &ColumnRun,
        block: &Block<'_>,
        location: Location,
        columns: &[LeafColumn<'_>],
        rows: &[usize],
    ) -> Result<()> {
        let whole = (location.in_rest || location.anywhere)
            .then(|| run.row_block(block.number, false))
            .transpose()?;
        let whole = whole.as_ref().map(|whole| whole.borrow_dependent());
        self.mixed.clear();
        for &row in rows {
            self.bytes.clear();
            let raw = if let Some(whole) =
                whole.filter(|whole| location.anywhere || !whole.shapes.rest(row).is_empty())
            {
                whole.put_value(row, &mut self.bytes);
                raw_field(&self.bytes, &self.name)
            } else {
                TextBuffer::append(&mut self.bytes, most_len(columns, row), |out| {
                    put_value(columns, row, out)
                });
                Some(Raw::from_valid(&self.bytes))
            };
            match raw {
                Some(raw) => self.mixed.push_json(raw, &self.bytes),
                None => self.mixed.push_null(),
            }
        }
        self.mixed.finish();
        self.holding = Holding::Mixed;
        Ok(())
    }

    /// Whether any of `rows`, which have just been read, has the field, even as null.
    pub fn is_in_any(&self, run: &ColumnRun, block: &Block<'_>, rows: &[usize]) -> Result<bool> {
        let (location, column) = (block.schema.locate(&self.name), self.column());
        if (0..rows.len()).any(|at| !column.is_null(at)) {
            return Ok(true);
        }
        if location.in_rest || location.anywhere {
            let (whole, mut value) = (run.row_block(block.number, false)?, Vec::new());
            return Ok(rows.iter().any(|&row| {
                value.clear();
                whole.borrow_dependent().put_value(row, &mut value);
                raw_field(&value, &self.name).is_some()
            }));
        }
        let Some(field) = location.field else { return Ok(false) };
        let shapes = block.shapes()?;
        Ok(rows.iter().any(|&row| shapes.steps(row).any(|step| step.action == Action::Field(field as u16))))
    }
}

/// Turns a column's values into one for each of `rows`, which are among a block's `len`.
fn arrange<T: Copy + Default>(
    values: &mut Vec<T>,
    spare: &mut Vec<T>,
    nulls: &mut Vec<bool>,
    presence: &Presence<'_>,
    len: usize,
    rows: &[usize],
) {
    fn keep<T: Copy>(items: &mut Vec<T>, rows: &[usize]) {
        if rows.len() < items.len() {
            rows.iter().enumerate().for_each(|(to, &from)| items[to] = items[from]);
            items.truncate(rows.len());
        }
    }
    if !presence.is_full() {
        std::mem::swap(values, spare);
        presence.spread(spare, len, values, nulls);
    }
    keep(values, rows);
    keep(nulls, rows);
}

/// Points `span` at the text that it stands for.
fn unescape(span: &mut Span, bytes: &mut Vec<u8>) {
    let written = &bytes[span[0] as usize..span[1] as usize];
    if written.contains(&b'\\') {
        let (quoted, start) = ([b"\"", written, b"\""].concat(), bytes.len() as u32);
        bytes.extend_from_slice(&Raw::from_valid(&quoted).text_bytes().unwrap_or_default());
        *span = [start, bytes.len() as u32];
    }
}
