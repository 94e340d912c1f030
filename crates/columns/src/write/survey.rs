//! Chooses the fields that get columns, from a sample of a block's rows.

use std::borrow::Cow;
use std::cmp::Reverse;

use hashbrown::HashMap;
use keyfold_rows::parse::each_member;

use super::EntryBuffer;
use crate::Form;
use crate::schema::{MOST_FIELDS, ROOT};

const SAMPLE_ROWS: usize = 256;
/// A field needs to be in one sampled row in so many.
const RAREST: usize = 64;
/// A field is sparse if it is in under one row in so many. Names that are really data can make very many such fields,
/// each of which every get would pay for, so only the commonest get columns.
const SPARSE: usize = 8;
const MOST_SPARSE: usize = 128;
/// Objects that lie deeper are kept whole.
const DEEPEST: usize = 8;

/// A member of an object: the number of the object's field, and the member's name with its escapes undone.
pub(super) type Member<'a> = (usize, Cow<'a, [u8]>);

#[derive(Default)]
struct Survey<'a> {
    numbers: HashMap<Member<'a>, usize>,
    /// Each with how often it was seen. The number of one is its place plus one.
    members: Vec<(Member<'a>, usize)>,
}

/// The chosen fields, parents first, beginning with the root.
pub(super) fn choose_fields(entries: &EntryBuffer) -> Vec<Member<'_>> {
    let (mut survey, stride) = (Survey::default(), entries.len().div_ceil(SAMPLE_ROWS).max(1));
    // At even strides, a sample could miss one of two kinds of row that take turns.
    let mut random = fastrand::Rng::with_seed(0);
    let sample = (0..entries.len() / stride).map(|at| at * stride + random.usize(..stride));
    let (least, dense) = ((sample.len() / RAREST).max(2), sample.len() / SPARSE);
    for row in sample {
        if let (Form::Shredded, Some((_, value))) = entries.parts(row) {
            survey.see(ROOT, value, 1);
        }
    }
    let mut common: Vec<_> = (1..).zip(survey.members).filter(|(_, (_, count))| *count >= least).collect();
    common.sort_by_key(|(_, (_, count))| Reverse(*count));
    let dense_fields = common.partition_point(|(_, (_, count))| *count >= dense);
    common.truncate((dense_fields + MOST_SPARSE).min(MOST_FIELDS - 1));
    common.sort_by_key(|(number, _)| *number);

    let (mut fields, mut renumbered) =
        (vec![Member::default()], HashMap::<usize, usize>::from_iter([(ROOT, ROOT)]));
    for (number, ((parent, name), _)) in common {
        if let Some(&parent) = renumbered.get(&parent) {
            renumbered.insert(number, fields.len());
            fields.push((parent, name));
        }
    }
    fields
}

impl<'a> Survey<'a> {
    fn see(&mut self, field: usize, object: &'a [u8], depth: usize) {
        // What a broken row shows before its fault costs a column at worst.
        let _ = each_member(object, |name, value| {
            let number = *self.numbers.entry((field, name.bytes())).or_insert_with_key(|member| {
                self.members.push((member.clone(), 0));
                self.members.len()
            });
            self.members[number - 1].1 += 1;
            if depth < DEEPEST && value.as_bytes().starts_with(b"{") {
                self.see(number, value.as_bytes(), depth + 1);
            }
        });
    }
}

impl EntryBuffer {
    /// Whether most of its bytes are in objects that share fields. Other entries gain little by being in columns,
    /// and are read faster from a plain run. `None` if it has only removal markers.
    pub fn suits_columns(&self) -> Option<bool> {
        let fields = choose_fields(self);
        let (mut shared, mut other) = (0, 0);
        for row in 0..self.len() {
            let mut has_column = false;
            let is_object = matches!(self.parts(row), (Form::Shredded, Some((_, value))) if each_member(value, |name, _| {
                has_column = has_column || fields[1..].contains(&(ROOT, name.bytes()));
            }).is_ok());
            *if is_object && has_column { &mut shared } else { &mut other } += self.entry(row).len();
        }
        (shared + other > 0).then_some(shared > other)
    }
}
