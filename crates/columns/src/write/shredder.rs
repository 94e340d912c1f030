//! Takes JSON objects apart into a [shape](crate::shapes) and the values of their fields.

use std::borrow::Cow;

use hashbrown::HashMap;
use keyfold_rows::parse::{Scanner, is_space};

use super::survey::Member;
use crate::leaf::LeafBuilder;
use crate::schema::{ROOT, flag};
use crate::shapes::{Action, MOST_STEPS, ShapesBuilder};

/// The step that writes a whole opaque value. It also stands for the start of a row.
const OPAQUE: usize = 0;

/// What a step's literal leads to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Meaning {
    /// The value of a field.
    Leaf(usize),
    /// The members of a field.
    Open(usize),
    /// The end of the object.
    Close,
    /// Members that have no field. It has no literal.
    Rest,
}

struct Step<'a> {
    literal: &'a [u8],
    meaning: Meaning,
    /// The step that followed it last time. Rows are mostly alike, so one comparison usually replaces a parse and a
    /// look-up. Whatever followed it was in the same object, so the guess is valid wherever its literal matches.
    next: usize,
}

pub(super) struct Shredder<'a> {
    numbers: HashMap<Member<'a>, usize>,
    pub(super) flags: Vec<u8>,
    pub(super) leaves: Vec<LeafBuilder<'a>>,
    /// For each field, the last row that had it.
    seen_in: Vec<Option<u16>>,
    steps: Vec<Step<'a>>,
    /// By the field of the object, the literal, and whether an object follows.
    step_numbers: HashMap<(usize, &'a [u8], bool), usize>,
    shape_numbers: HashMap<Vec<u16>, i64>,
    pub(super) shapes: ShapesBuilder<'a>,
    /// The row that is being read. It is added only once it has proved to be whole.
    shape: Vec<u16>,
    values: Vec<(usize, &'a [u8])>,
    pieces: Vec<[usize; 2]>,
    last_shape: Vec<u16>,
}

impl<'a> Shredder<'a> {
    pub(super) fn new(fields: &[Member<'a>]) -> Self {
        let mut flags = vec![0; fields.len()];
        fields.iter().for_each(|&(parent, _)| flags[parent] = flag::HAS_CHILDREN);
        let (step_numbers, shape_numbers, shapes, shape, values, pieces, last_shape) = Default::default();
        Self {
            numbers: fields.iter().cloned().zip(0..).skip(1).collect(),
            flags,
            leaves: fields.iter().map(|_| LeafBuilder::default()).collect(),
            seen_in: vec![None; fields.len()],
            steps: vec![Step { literal: &[], meaning: Meaning::Rest, next: OPAQUE }],
            step_numbers,
            shape_numbers,
            shapes,
            shape,
            values,
            pieces,
            last_shape,
        }
    }

    /// Adds the next row, if it is an object that can be taken apart. One that repeats a field cannot.
    pub(super) fn push_object(&mut self, text: &'a [u8]) -> bool {
        let row = self.shapes.of_rows.len() as u16;
        self.shape.clear();
        self.values.clear();
        self.pieces.clear();
        if self.object(row, text, 0, ROOT, 1).is_none() {
            return false;
        }
        self.values.iter().for_each(|&(field, value)| self.leaves[field].push(row, value, text));
        self.end_row(text);
        self.shapes.pieces.extend(self.pieces.iter().map(|&[start, end]| &text[start..end]));
        true
    }

    /// Adds the next row as one string.
    pub(super) fn push_opaque(&mut self, value: &'a [u8]) {
        self.shape = vec![OPAQUE as u16];
        self.end_row(value);
        self.shapes.pieces.push(value);
    }

    /// Passes a row that has no value here.
    pub(super) fn skip(&mut self) {
        self.add_row(self.shapes.value_lens.last().copied().unwrap_or(0));
    }

    /// Adds a row of the last row's shape.
    fn add_row(&mut self, value_len: i64) {
        self.shapes.value_lens.push(value_len);
        self.shapes.piece_starts.push(self.shapes.pieces.len() as i64);
        self.shapes.of_rows.push(self.shapes.of_rows.last().copied().unwrap_or(0));
    }

    fn end_row(&mut self, value: &[u8]) {
        self.add_row(value.len() as i64);
        if self.shape == self.last_shape {
            return;
        }
        let ShapesBuilder { shape_starts, shape_steps, of_rows, .. } = &mut self.shapes;
        let number = *self.shape_numbers.entry_ref(&self.shape[..]).or_insert_with(|| {
            shape_starts.push(shape_steps.len() as i64);
            shape_steps.extend(self.shape.iter().map(|&step| i64::from(step)));
            shape_starts.len() as i64 - 1
        });
        of_rows.last_mut().into_iter().for_each(|last| *last = number);
        std::mem::swap(&mut self.shape, &mut self.last_shape);
    }

    /// Reads the object at `at`, whose members are inside `depth` containers, and gives its end.
    fn object(
        &mut self,
        row: u16,
        text: &'a [u8],
        mut at: usize,
        object: usize,
        depth: usize,
    ) -> Option<usize> {
        let start = at;
        loop {
            let last = self.shape.last().map_or(OPAQUE, |&step| step.into());
            let (step, end) = match self.guess(self.steps[last].next, text, at, object) {
                Some(guessed) => guessed,
                None => self.parse(text, at, object, at == start)?,
            };
            self.steps[last].next = step;
            let meaning = self.steps[step].meaning;
            if let Meaning::Leaf(field) | Meaning::Open(field) = meaning
                && self.seen_in[field].replace(row) == Some(row)
            {
                return None;
            }
            if step != last || meaning != Meaning::Rest {
                self.shape.push(step as u16);
            }
            let mut scanner = Scanner::new(text);
            scanner.at = end;
            match meaning {
                Meaning::Close => return Some(end),
                Meaning::Open(field) => scanner.at = self.object(row, text, end, field, depth + 1)?,
                Meaning::Leaf(field) => self.values.push((field, scanner.value(depth).ok()?.as_bytes())),
                Meaning::Rest => {
                    scanner.value(depth).ok()?;
                    let from = self.pieces.pop_if(|_| step == last).map_or(at, |[from, _]| from);
                    self.pieces.push([from, scanner.at]);
                }
            }
            at = scanner.at;
        }
    }

    /// `step` and the end of its literal, if it is the step at `at`.
    #[inline]
    fn guess(&self, step: usize, text: &[u8], at: usize, object: usize) -> Option<(usize, usize)> {
        let Step { literal, meaning, .. } = self.steps[step];
        let next = starts_with(&text[at..], literal).then(|| text.get(at + literal.len()).copied())?;
        let is_right = match meaning {
            Meaning::Leaf(field) => next.is_some_and(|byte| !is_space(byte) && !self.opens(field, byte)),
            Meaning::Open(_) => next == Some(b'{'),
            Meaning::Close => object != ROOT || next.is_none(),
            Meaning::Rest => false,
        };
        is_right.then_some((step, at + literal.len()))
    }

    fn opens(&self, field: usize, first_byte: u8) -> bool {
        first_byte == b'{' && self.flags[field] & flag::HAS_CHILDREN != 0
    }

    /// The step at `at`, and where the next value starts or the object ends.
    fn parse(&mut self, text: &'a [u8], at: usize, object: usize, is_first: bool) -> Option<(usize, usize)> {
        let mut scanner = Scanner::new(text);
        scanner.at = at;
        let eat = |scanner: &mut Scanner<'_>, byte| {
            scanner.skip_space();
            scanner.eat(byte)
        };
        if is_first {
            eat(&mut scanner, b'{').then_some(())?;
        }
        if eat(&mut scanner, b'}') {
            if object == ROOT {
                scanner.finish().ok()?;
            }
            return Some((self.step(object, &text[at..scanner.at], false, Meaning::Close)?, scanner.at));
        }
        (is_first || eat(&mut scanner, b',')).then_some(())?;
        scanner.skip_space();
        let name = scanner.peek().filter(|&byte| byte == b'"').and_then(|_| scanner.value(0).ok())?;
        eat(&mut scanner, b':').then_some(())?;
        scanner.skip_space();
        let (literal, next) = (&text[at..scanner.at], scanner.peek()?);
        if let Some(&step) = self.step_numbers.get(&(object, literal, next == b'{')) {
            return Some((step, scanner.at));
        }
        let member: (usize, Cow<'a, [u8]>) = (object, name.text_bytes()?);
        let step = match self.numbers.get(&member) {
            Some(&field) if self.opens(field, next) => self.step(object, literal, true, Meaning::Open(field)),
            Some(&field) => self.step(object, literal, next == b'{', Meaning::Leaf(field)),
            None => {
                self.flags[object] |=
                    flag::HAS_REST | if member.1.contains(&b'.') { flag::HAS_DOTTED_REST } else { 0 };
                self.step(object, &[], false, Meaning::Rest)
            }
        };
        Some((step?, scanner.at))
    }

    /// The number of a step, which is made if need be. `None` if there are too many.
    fn step(
        &mut self,
        object: usize,
        literal: &'a [u8],
        before_object: bool,
        meaning: Meaning,
    ) -> Option<usize> {
        let (key, number) = ((object, literal, before_object), self.steps.len());
        self.step_numbers.get(&key).copied().or_else(|| {
            (number < MOST_STEPS).then(|| {
                self.steps.push(Step { literal, meaning, next: OPAQUE });
                self.step_numbers.insert(key, number);
                number
            })
        })
    }

    /// Each step's literal, and what follows it.
    pub(super) fn steps(&self) -> impl ExactSizeIterator<Item = (&'a [u8], Action)> {
        self.steps.iter().map(|step| {
            let action = match step.meaning {
                Meaning::Leaf(field) => Action::Field(field as u16),
                Meaning::Open(_) | Meaning::Close => Action::Nothing,
                Meaning::Rest => Action::Rest,
            };
            (step.literal, action)
        })
    }
}

/// Literals are short, so two words compare them with no call.
#[inline(always)]
fn starts_with(text: &[u8], literal: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> Option<[&[u8; N]; 2]> {
        Some([bytes.first_chunk()?, bytes.last_chunk()?])
    }
    text.get(..literal.len()).is_some_and(|start| match literal.len() {
        4..8 => ends::<4>(start) == ends::<4>(literal),
        8..16 => ends::<8>(start) == ends::<8>(literal),
        16..32 => ends::<16>(start) == ends::<16>(literal),
        _ => start == literal,
    })
}
