//! Decodes one field of a block into a [`Column`].

use keyfold_index::Result;
use keyfold_rows::parse::{ColumnBuffer, POWERS_OF_TEN, raw_field, rescale};
use keyfold_rows::{Cast, Column, OrderTest, Raw, Value};

use crate::encoding::{Numerals, Presence, Span};
use crate::gather::{Gathered, ORDERS};
use crate::leaf::{LeafColumn, Numbers, TextColumn, most_len, put_value};
use crate::schema::Location;
use crate::text_buffer::TextBuffer;
use crate::{Block, ColumnRun, RowSet};

/// Reads one field, by the rules of [`Fields`](keyfold_rows::Fields). It keeps its buffers from block to block.
#[derive(Debug, Default)]
pub struct FieldReader {
    name: String,
    /// The name without its cast.
    path: String,
    cast: Option<Cast>,
    holding: Holding,
    /// Each row's mantissa, or the code of its text.
    gathered: Gathered,
    scales: Gathered,
    codes: Vec<u16>,
    spans: Vec<Span>,
    bytes: Vec<u8>,
    values: Vec<Value<'static>>,
    mixed: ColumnBuffer,
}

#[derive(Clone, Copy, Debug, Default)]
enum Holding {
    Numbers(u8),
    Texts,
    CodedTexts,
    Values,
    #[default]
    Mixed,
}

impl FieldReader {
    /// A reader of the field `name`.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        let (path, cast) = Cast::split(&name);
        Self { path: path.into(), cast, name, ..Self::default() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The values that were last read, one for each row that was asked for.
    #[inline]
    pub fn column(&self) -> Column<'_> {
        let nulls = self.gathered.nulls();
        match self.holding {
            Holding::Numbers(scale) => Column::Numbers { mantissas: &self.gathered.integers, scale, nulls },
            Holding::Texts => Column::Texts { bytes: &self.bytes, spans: &self.spans, nulls },
            Holding::CodedTexts => {
                Column::CodedTexts { bytes: &self.bytes, spans: &self.spans, codes: &self.codes, nulls }
            }
            Holding::Values => Column::Values(&self.values),
            Holding::Mixed => self.mixed.column(&[]),
        }
    }

    /// Reads the field in `rows`, which must rise, and be [shredded](crate::Form::Shredded).
    pub fn read(&mut self, run: &ColumnRun, block: &Block<'_>, rows: &[usize]) -> Result<()> {
        self.read_stored(run, block, rows)?;
        if let Some(cast) = self.cast {
            (self.mixed, self.holding) = (cast.apply_to_column(self.column(), rows.len()), Holding::Mixed);
        }
        Ok(())
    }

    fn read_stored(&mut self, run: &ColumnRun, block: &Block<'_>, rows: &[usize]) -> Result<()> {
        let (location, columns) = self.locate(block)?;
        self.bytes.clear();
        self.holding = match &columns[..] {
            _ if location.needs_rows() => return self.read_each(run, block, location, &columns, rows),
            [] => {
                self.gathered.fill_with_nulls(rows.len());
                Holding::Numbers(0)
            }
            [LeafColumn::Numbers(numbers)] if let Some(scale) = numbers.common_scale => {
                self.read_numbers(numbers, scale, Some(rows));
                Holding::Numbers(scale)
            }
            [LeafColumn::Strings(strings)] => self.read_strings(strings, rows),
            [LeafColumn::Numerals(presence, numerals)] => self.read_numerals(presence, numerals, rows),
            [LeafColumn::Json(json)] if json.texts.is_small_dictionary() => {
                let distinct = self.read_repeated_json(json, Some(rows));
                let Gathered { integers: codes, nulls, .. } = &self.gathered;
                self.values.clear();
                self.values.extend(codes.iter().enumerate().map(|(at, &code)| {
                    distinct
                        .get(code as usize)
                        .filter(|_| nulls.get(at) != Some(&true))
                        .map_or(Value::Null, Value::clone)
                }));
                Holding::Values
            }
            _ => return self.read_each(run, block, location, &columns, rows),
        };
        Ok(())
    }

    /// Takes out of `rows` those that fail `test`, if that can be done on integers alone, and says whether it was.
    /// `is_unpacked` says that the last call was such a one, on the same block.
    pub(crate) fn narrow(
        &mut self,
        block: &Block<'_>,
        test: &OrderTest<'_>,
        is_unpacked: bool,
        rows: &mut RowSet,
    ) -> Result<bool> {
        let (location, columns) = self.locate(block)?;
        let passes = ORDERS.map(|order| test.holds(order));
        let (passing, presence) = match (&columns[..], test.value) {
            _ if location.needs_rows() || self.cast.is_some() => return Ok(false),
            ([LeafColumn::Numbers(numbers)], Value::Number(number))
                if let (Some(scale), Some((mantissa, own))) = (numbers.common_scale, number.as_scaled())
                    && let Some(mantissa) = rescale(mantissa, own.into(), scale.into()) =>
            {
                if !is_unpacked {
                    self.read_numbers(numbers, scale, None);
                }
                (self.gathered.passing(mantissa, mantissa, passes), numbers.presence)
            }
            ([LeafColumn::Strings(strings)], Value::Text(text))
                if !strings.has_escapes
                    && let Some(codes) = strings.texts.codes_of(text.as_bytes(), &mut self.bytes) =>
            {
                if !is_unpacked {
                    self.gathered.read(&strings.texts.codes(), &strings.presence, None);
                }
                (self.gathered.passing(codes.start, codes.end - 1, passes), strings.presence)
            }
            ([LeafColumn::Numerals(presence, numerals)], Value::Text(text)) => {
                if !is_unpacked {
                    self.gathered.read(&numerals.integers, presence, None);
                }
                let equal = numerals.integers_of(text.as_bytes());
                (self.gathered.passing(equal.start, equal.end - 1, passes), *presence)
            }
            ([LeafColumn::Json(json)], Value::Bool(wanted)) if json.texts.is_small_dictionary() => {
                let mut passing = RowSet::default();
                for (code, value) in (0..).zip(self.read_repeated_json(json, None)) {
                    if matches!(value, Value::Bool(found) if test.holds(found.cmp(wanted))) {
                        passing |= &self.gathered.passing(code, code, [false, true, false]);
                    }
                }
                (passing, json.presence)
            }
            _ => return Ok(false),
        };
        *rows &= &passing;
        presence.narrow(rows);
        Ok(true)
    }

    /// The same for a comparison of its field with that of `other`. `passes` has the verdict on each order.
    pub(crate) fn narrow_by(
        &mut self,
        other: &mut Self,
        block: &Block<'_>,
        passes: [bool; 3],
        rows: &mut RowSet,
    ) -> Result<bool> {
        let (Some(ours), Some(theirs)) = (self.numerals(block)?, other.numerals(block)?) else {
            return Ok(false);
        };
        if !ours.1.is_like(&theirs.1) {
            return Ok(false);
        }
        for (reader, (presence, numerals)) in [(&mut *self, ours), (&mut *other, theirs)] {
            reader.gathered.read(&numerals.integers, &presence, None);
            presence.narrow(rows);
        }
        let pairs = self.gathered.integers.iter_mut().zip(&other.gathered.integers);
        pairs.for_each(|(ours, theirs)| *ours = ours.wrapping_sub(*theirs));
        *rows &= &self.gathered.passing(0, 0, passes);
        Ok(true)
    }

    fn numerals<'a>(&self, block: &Block<'a>) -> Result<Option<(Presence<'a>, Numerals<'a>)>> {
        let (location, columns) = self.locate(block)?;
        Ok(match columns[..] {
            _ if location.needs_rows() || self.cast.is_some() => None,
            [LeafColumn::Numerals(presence, numerals)] => Some((presence, numerals)),
            _ => None,
        })
    }

    fn locate<'a>(&self, block: &Block<'a>) -> Result<(Location, Vec<LeafColumn<'a>>)> {
        let (location, mut columns) = (block.schema.locate(&self.path), Vec::new());
        location.field.map(|field| block.leaf(field, &mut columns)).transpose()?;
        Ok((location, columns))
    }

    fn read_numbers(&mut self, numbers: &Numbers<'_>, scale: u8, rows: Option<&[usize]>) {
        self.gathered.read(&numbers.mantissas, &numbers.presence, rows);
        if numbers.scales.constant().is_none() {
            let mut factors = [1; 32];
            (0..=usize::from(scale)).for_each(|own| factors[own] = POWERS_OF_TEN[usize::from(scale) - own]);
            self.scales.read(&numbers.scales, &numbers.presence, rows);
            for (mantissa, &own) in self.gathered.integers.iter_mut().zip(&self.scales.integers) {
                *mantissa = mantissa.wrapping_mul(factors[own as usize % 32]);
            }
        }
    }

    fn read_strings(
        &mut self,
        TextColumn { presence, texts, has_escapes }: &TextColumn<'_>,
        rows: &[usize],
    ) -> Holding {
        let Self { gathered, codes, spans, bytes, .. } = self;
        gathered.read(&texts.codes(), presence, Some(rows));
        spans.clear();
        let is_sparse = rows.len() < texts.stored() / 2;
        if is_sparse {
            let code = |(at, &code)| (gathered.nulls.get(at) != Some(&true)).then_some(code as u32 as usize);
            texts.put_some_stored(gathered.integers.iter().enumerate().map(code), bytes, spans);
        } else {
            texts.put_all_stored(bytes, spans);
            let last = (spans.len() - 1) as i16;
            codes.clear();
            codes.extend(gathered.integers.iter().map(|&code| (code as i16 & i16::MAX).min(last) as u16));
        }
        if *has_escapes {
            spans.iter_mut().for_each(|span| *span = unescape(*span, bytes));
        }
        // The grouper reads short text with one wide load.
        bytes.extend_from_slice(&[0; 16]);
        if is_sparse { Holding::Texts } else { Holding::CodedTexts }
    }

    fn read_numerals(&mut self, presence: &Presence<'_>, numerals: &Numerals<'_>, rows: &[usize]) -> Holding {
        let Self { gathered, spans, bytes, .. } = self;
        gathered.read(&numerals.integers, presence, Some(rows));
        spans.clear();
        numerals.put_all(&gathered.integers, bytes, spans);
        spans
            .iter_mut()
            .zip(&gathered.nulls)
            .filter(|(_, null)| **null)
            .for_each(|(span, _)| span[1] = span[0]);
        bytes.extend_from_slice(&[0; 16]);
        Holding::Texts
    }

    /// Gathers the codes of `rows`, and gives the value of each code. They are usually booleans.
    fn read_repeated_json(&mut self, json: &TextColumn<'_>, rows: Option<&[usize]>) -> Vec<Value<'static>> {
        self.gathered.read(&json.texts.codes(), &json.presence, rows);
        self.bytes.clear();
        self.spans.clear();
        json.texts.put_all_stored(&mut self.bytes, &mut self.spans);
        let parse = |&[start, end]: &Span| {
            Raw::from_valid(&self.bytes[start as usize..end as usize]).value().into_owned()
        };
        self.spans.iter().map(parse).collect()
    }

    fn read_each(
        &mut self,
        run: &ColumnRun,
        block: &Block<'_>,
        location: Location,
        columns: &[LeafColumn<'_>],
        rows: &[usize],
    ) -> Result<()> {
        let whole = location.needs_rows().then(|| run.row_block(block.number, false)).transpose()?;
        let whole = whole.as_ref().map(|whole| whole.borrow_dependent());
        self.mixed.clear();
        for &row in rows {
            self.bytes.clear();
            let raw = if let Some(whole) =
                whole.filter(|whole| location.anywhere || !whole.shapes.rest(row).is_empty())
            {
                whole.put_value(row, &mut self.bytes);
                raw_field(&self.bytes, &self.path)
            } else {
                TextBuffer::append(&mut self.bytes, most_len(columns, row), |out| {
                    put_value(columns, row, out)
                });
                Some(Raw::from_valid(&self.bytes))
            };
            match raw {
                Some(raw) => raw.push_to(&mut self.mixed, &self.bytes),
                None => self.mixed.push_null(),
            }
        }
        self.mixed.finish();
        self.holding = Holding::Mixed;
        Ok(())
    }

    /// Whether any of `rows`, which have just been read, has the field, even as null.
    pub fn is_in_any(&self, run: &ColumnRun, block: &Block<'_>, rows: &[usize]) -> Result<bool> {
        let (location, column) = (block.schema.locate(&self.path), self.column());
        if (0..rows.len()).any(|at| !column.is_null(at)) {
            return Ok(true);
        }
        if location.field.is_none() && !location.needs_rows() {
            return Ok(false);
        }
        let (whole, mut value) = (run.row_block(block.number, false)?, Vec::new());
        Ok(rows.iter().any(|&row| {
            value.clear();
            whole.borrow_dependent().put_value(row, &mut value);
            raw_field(&value, &self.path).is_some()
        }))
    }
}

/// Where the text that `span` stands for is, once its escapes are undone.
fn unescape(span: Span, bytes: &mut Vec<u8>) -> Span {
    let written = &bytes[span[0] as usize..span[1] as usize];
    if !written.contains(&b'\\') {
        return span;
    }
    let (quoted, start) = ([b"\"", written, b"\""].concat(), bytes.len() as u32);
    bytes.extend_from_slice(&Raw::from_valid(&quoted).text_bytes().unwrap_or_default());
    [start, bytes.len() as u32]
}
