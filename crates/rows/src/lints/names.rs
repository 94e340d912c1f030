//! The real field that an unknown name most likely stands for.

use std::collections::HashSet;

use super::syntax::is_word;
use crate::members;

/// How many levels of nested objects are searched.
const DEPTH: usize = 3;
/// Objects that are used as maps can have any number of names. Later ones are passed over.
const MOST_NAMES: usize = 2000;
/// Longer names are compared only for their letter case.
const MAX_TYPO_LEN: usize = 64;
/// So many of the real fields are listed, with so many characters of each.
const LISTED_NAMES: usize = 60;
const NAME_CHARS: usize = 60;

/// The names that rows have had, with dots for nested ones.
#[derive(Debug, Default)]
pub(super) struct Paths(HashSet<String>);

impl Paths {
    /// The names in `row` that no earlier row had.
    pub(super) fn add(&mut self, row: &[u8]) -> Vec<String> {
        let mut new = Vec::new();
        self.walk(row, &mut String::new(), DEPTH, &mut new);
        new
    }

    pub(super) fn extend(&mut self, names: &[String]) {
        self.0.extend(names.iter().cloned());
    }

    /// Those at the top first.
    pub(super) fn into_sorted(self) -> Vec<String> {
        let mut names = Vec::from_iter(self.0);
        names.sort_by_cached_key(|name| (name.matches('.').count(), name.clone()));
        names
    }

    fn walk(&mut self, object: &[u8], path: &mut String, depth: usize, new: &mut Vec<String>) {
        let len = path.len();
        for (name, raw) in members(object).unwrap_or_default() {
            path.push_str(&name);
            if self.0.len() < MOST_NAMES && !self.0.contains(path) {
                self.0.insert(path.clone());
                new.push(path.clone());
            }
            if depth > 1 && raw.as_bytes().starts_with(b"{") {
                path.push('.');
                self.walk(raw.as_bytes(), path, depth - 1, new);
            }
            path.truncate(len);
        }
    }
}

/// The first of `known`, with commas between them.
pub(super) fn listed(known: &[impl AsRef<str>]) -> String {
    let mut list = String::new();
    for (index, name) in known.iter().take(LISTED_NAMES).enumerate() {
        list += if index > 0 { ", " } else { "" };
        let mut characters = name.as_ref().chars();
        for character in characters.by_ref().take(NAME_CHARS) {
            // A name from a row must not steer the terminal.
            if character.is_control() { list.extend(character.escape_debug()) } else { list.push(character) }
        }
        list += if characters.next().is_some() { "..." } else { "" };
    }
    if known.len() > LISTED_NAMES {
        list += &format!(" and {} more", known.len() - LISTED_NAMES);
    }
    list
}

/// How an unknown name is like a real one, the closest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    /// `Origin` for `origin`.
    Case,
    /// `DepDelay` for `dep_delay`.
    Style,
    /// `carier` for `carrier`.
    Typo,
    /// `city` for `ship.city`.
    Nesting,
    /// `t.qty` or `value.qty` for `qty`.
    Qualifier,
    /// `lower(origin)` for `origin`.
    Expression,
    /// `key` or `value`, which look like fields where rows are printed.
    WholeRow,
}

/// The closest of `known` to `name`, if any is close.
pub(super) fn nearest<'a>(name: &str, known: &'a [String]) -> Option<(Likeness, &'a str)> {
    let whole_row = matches!(name, "key" | "value" | "_key" | "_value").then_some((Likeness::WholeRow, ""));
    known.iter().filter_map(|real| Some((likeness(name, real)?, real.as_str()))).min().or(whole_row)
}

fn likeness(name: &str, real: &str) -> Option<Likeness> {
    let (plain, plain_real) = (without_style(name), without_style(real));
    let is_inside = |outer: &str, inner| outer.strip_suffix(inner).is_some_and(|rest| rest.ends_with('.'));
    if name.to_lowercase() == real.to_lowercase() {
        Some(Likeness::Case)
    } else if is_inside(name, real) {
        Some(Likeness::Qualifier)
    } else if plain == plain_real {
        Some(Likeness::Style)
    } else if is_typo(&plain, &plain_real) {
        Some(Likeness::Typo)
    } else if is_inside(real, name) {
        Some(Likeness::Nesting)
    } else {
        is_operand(name, real).then_some(Likeness::Expression)
    }
}

fn without_style(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' '], "")
}

/// One slip apart. Names that differ in a digit are too often both real, and so are short ones, unless two of
/// three letters are swapped.
fn is_typo(left: &str, right: &str) -> bool {
    let digits = |name: &str| name.bytes().filter(u8::is_ascii_digit).collect::<Vec<_>>();
    let [left_leaf, right_leaf] = [left, right].map(|name| name.rsplit('.').next().unwrap_or(name).len());
    let is_swap = left.len() == right.len()
        && left.chars().all(|letter| right.contains(letter))
        && right.chars().all(|letter| left.contains(letter));
    left_leaf.max(right_leaf) >= if is_swap { 3 } else { 4 }
        && left.len().max(right.len()) <= MAX_TYPO_LEN
        && digits(left) == digits(right)
        && strsim::osa_distance(left, right) == 1
}

/// Whether `name` is an expression that has `real` among its words.
fn is_operand(name: &str, real: &str) -> bool {
    let is_sign = |character: char| !is_word(character) && character != '.';
    let has_keyword =
        name.to_lowercase().split(' ').any(|word| matches!(word, "not" | "where" | "and" | "or"));
    let is_expression = has_keyword || name.contains(|character| is_sign(character) && character != ' ');
    is_expression && !real.is_empty() && name.split(is_sign).any(|word| word == real)
}
