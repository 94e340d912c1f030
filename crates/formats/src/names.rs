//! The names of the fields that a set of rows has.

use std::collections::HashMap;

use keyfold_rows::Raw;
use keyfold_rows::parse::each_member;

/// Numbers each name in the order that it is first met.
#[derive(Clone, Default)]
pub(crate) struct Names {
    names: Vec<Vec<u8>>,
    numbers: HashMap<Vec<u8>, usize>,
}

impl Names {
    pub(crate) fn as_slice(&self) -> &[Vec<u8>] {
        &self.names
    }

    /// Gives `name` the next number. It must be new.
    pub(crate) fn push(&mut self, name: Vec<u8>) {
        self.numbers.insert(name.clone(), self.names.len());
        self.names.push(name);
    }

    /// Shows `visit` the number and value of each field of `row`, which must be an object. Once there are
    /// `most` names, new ones are passed over.
    #[inline]
    pub(crate) fn each_field<'a>(
        &mut self,
        row: &'a [u8],
        most: usize,
        mut visit: impl FnMut(usize, Raw<'a>),
    ) {
        let mut next = 0;
        let _is_an_object = each_member(row, |name, raw| {
            let name = name.bytes();
            // Most rows name their fields in one order.
            if self.names.get(next).is_none_or(|known| **known != *name) {
                next = self.numbers.get(&*name).copied().unwrap_or(self.names.len());
                if next == self.names.len() {
                    if next >= most {
                        return;
                    }
                    self.push(name.into_owned());
                }
            }
            visit(next, raw);
            next += 1;
        });
    }
}

/// Where `name` is among `names`: exactly, or else in any letter case if only one fits.
pub(crate) fn find_name(names: &[String], name: &str) -> Option<usize> {
    names.iter().position(|known| known == name).or_else(|| {
        let name = name.trim().to_lowercase();
        let mut fitting = (0..names.len()).filter(|&index| names[index].to_lowercase() == name);
        fitting.next().filter(|_| fitting.next().is_none())
    })
}
