//! Regular expressions, in the syntax of the `regex` crate, which matches in linear time.

use std::cell::RefCell;
use std::rc::Rc;

use keyfold_wire::Value;
use regex::{Captures, Regex, RegexBuilder};

use super::chars::append;
use crate::Type::{Boolean, Text};
use crate::Vector;
use crate::arguments::{Arguments, Outcome, expected};
use crate::batch::Batch;
use crate::overload::Overloads;

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_COMPILED_BYTES: usize = 4 << 20;
const CACHED_PER_THREAD: usize = 16;

pub(super) fn add(all: &mut Overloads) {
    let validate = |pattern: &str| compile(pattern, false).map(drop);
    all.add("~", &[Text; 2], Boolean, one::<false>).batch(many::<false>).validates(1, validate);
    all.add("~*", &[Text; 2], Boolean, one::<true>).batch(many::<true>).validates(1, validate);
    all.add("substring", &[Text; 2], Text, first_group).validates(1, validate);
    for parameters in [&[Text; 3][..], &[Text; 4]] {
        all.add("regexp_replace", parameters, Text, replace)
            .validates(1, validate)
            .validates(3, |flags| Flags::parse(flags).map(drop));
    }
}

fn compile(pattern: &str, ignores_case: bool) -> Outcome<Rc<Regex>> {
    thread_local! {
        /// The newest is last.
        static CACHE: RefCell<Vec<(bool, Rc<Regex>)>> = const { RefCell::new(Vec::new()) };
    }
    CACHE.with_borrow_mut(|cache| {
        if let Some((_, regex)) =
            cache.iter().rfind(|(case, regex)| *case == ignores_case && regex.as_str() == pattern)
        {
            return Ok(regex.clone());
        }
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("a regular expression may have at most {} KiB", MAX_PATTERN_BYTES >> 10));
        }
        let mut builder = RegexBuilder::new(pattern);
        builder.case_insensitive(ignores_case).dot_matches_new_line(true);
        let regex = builder.size_limit(MAX_COMPILED_BYTES).nest_limit(50).build().map_err(|error| {
            // The lines before the last draw the pattern.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("{}: {cause}", expected("a regular expression", &pattern.into()))
        })?;
        if cache.len() == CACHED_PER_THREAD {
            cache.remove(0);
        }
        Ok(cache.push_mut((ignores_case, regex.into())).1.clone())
    })
}

fn one<const IGNORES_CASE: bool>(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    Ok(compile(arguments.text(1)?, IGNORES_CASE)?.is_match(arguments.text(0)?).into())
}

fn many<'a, const IGNORES_CASE: bool>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    let regex = compile(batch.constant_text(1)?, IGNORES_CASE).ok()?;
    batch.test_texts(0, |text| regex.is_match(str::from_utf8(text).unwrap_or_default()))
}

/// What the first group matches, or the whole pattern if it has no group.
fn first_group(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let regex = compile(arguments.text(1)?, false)?;
    let found =
        regex.captures(arguments.text(0)?).and_then(|groups| groups.get(usize::from(groups.len() > 1)));
    Ok(found.map_or(Value::Null, |found| found.as_str().into()))
}

#[derive(Default)]
struct Flags {
    is_global: bool,
    ignores_case: bool,
}

impl Flags {
    fn parse(text: &str) -> Outcome<Self> {
        text.chars().try_fold(Self::default(), |flags, letter| match letter {
            'g' => Ok(Self { is_global: true, ..flags }),
            'i' | 'c' => Ok(Self { ignores_case: letter == 'i', ..flags }),
            _ => Err(expected("the flags g, i or c", &text.into())),
        })
    }
}

fn replace(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let (text, replacement) = (arguments.text(0)?, arguments.text(2)?);
    let flags = Flags::parse(arguments.text_or(3, "")?)?;
    let regex = compile(arguments.text(1)?, flags.ignores_case)?;
    let (mut out, mut copied, mut from) = (String::new(), 0, 0);
    while let Some(groups) = regex.captures_at(text, from) {
        let found = groups.get_match();
        append(&mut out, &text[copied..found.start()])?;
        expand(replacement, &groups, &mut out)?;
        copied = found.end();
        // Unlike the crate's own search, PostgreSQL's finds an empty match just after another match.
        from = if found.is_empty() { text.ceil_char_boundary(copied + 1) } else { copied };
        if !flags.is_global || found.start() == text.len() {
            break;
        }
    }
    append(&mut out, &text[copied..])?;
    Ok(out.into())
}

/// Appends `replacement`, in which `\1` to `\9` stand for groups and `\&` for the whole match.
fn expand(mut replacement: &str, groups: &Captures<'_>, out: &mut String) -> Outcome<()> {
    let group = |index: u8| groups.get(index.into()).map_or("", |group| group.as_str());
    while let Some((before, after)) = replacement.split_once('\\') {
        let (meant, len) = match after.bytes().next() {
            Some(digit @ b'1'..=b'9') => (group(digit - b'0'), 1),
            Some(b'&') => (group(0), 1),
            next => ("\\", usize::from(next == Some(b'\\'))),
        };
        append(out, before)?;
        append(out, meant)?;
        replacement = &after[len..];
    }
    append(out, replacement)
}
