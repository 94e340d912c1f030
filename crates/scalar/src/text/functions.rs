//! The functions of text. Positions count characters, from 1.

use std::collections::{HashMap, HashSet};

use keyfold_wire::Value;

use super::chars::{self, append, check_len};
use crate::Type::{Boolean, Number, Text};
use crate::Vector;
use crate::arguments::{Arguments, Outcome, expected};
use crate::batch::Batch;
use crate::overload::Overloads;

pub(super) fn add(all: &mut Overloads) {
    add_measures(all);
    add_parts(all);
    add_rewrites(all);
}

fn add_measures(all: &mut Overloads) {
    for name in ["length", "char_length", "character_length"] {
        all.add(name, &[Text], Number, |a| Ok((a.text(0)?.chars().count() as i64).into()))
            .batch(|batch| batch.measure_texts(0, |text| Some(chars::count(text) as i64)))
            .infallible();
    }
    all.add("octet_length", &[Text], Number, |a| Ok((a.text(0)?.len() as i64).into()))
        .batch(|batch| batch.measure_texts(0, |text| Some(text.len() as i64)))
        .infallible();
    all.add("strpos", &[Text, Text], Number, |a| {
        let text = a.text(0)?;
        Ok(text.find(a.text(1)?).map_or(0, |at| text[..at].chars().count() as i64 + 1).into())
    })
    .infallible();
    all.add("starts_with", &[Text, Text], Boolean, |a| Ok(a.text(0)?.starts_with(a.text(1)?).into()))
        .batch(|batch| {
            let prefix = batch.constant_text(1)?.as_bytes();
            batch.test_texts(0, |text| text.starts_with(prefix))
        })
        .infallible();
    all.add("ascii", &[Text], Number, |a| {
        Ok(a.text(0)?.chars().next().map_or(0, |first| first as i64).into())
    })
    .infallible();
}

fn add_parts(all: &mut Overloads) {
    for name in ["substring", "substr"] {
        all.add(name, &[Text, Number], Text, substring).batch(substrings).infallible();
        all.add(name, &[Text, Number, Number], Text, substring).batch(substrings);
    }
    all.add("left", &[Text, Number], Text, left).infallible();
    all.add("cast_varchar", &[Text, Number], Text, left).infallible();
    all.add("right", &[Text, Number], Text, |a| {
        let (text, count) = (a.text(0)?, a.integer(1)?);
        Ok(if count == 0 { "" } else { &text[cut(text, count.saturating_neg())..] }.into())
    })
    .infallible();
    for parameters in [&[Text][..], &[Text, Text]] {
        all.add("btrim", parameters, Text, |a| Ok(a.text(0)?.trim_matches(trimmed(a)?).into())).infallible();
        all.add("ltrim", parameters, Text, |a| Ok(a.text(0)?.trim_start_matches(trimmed(a)?).into()))
            .infallible();
        all.add("rtrim", parameters, Text, |a| Ok(a.text(0)?.trim_end_matches(trimmed(a)?).into()))
            .infallible();
    }
    all.add("split_part", &[Text, Text, Number], Text, split_part);
}

fn add_rewrites(all: &mut Overloads) {
    all.add("||", &[Text, Text], Text, |a| join(a, 0, "")).batch(concatenate).infallible();
    all.add("concat", &[Text], Text, |a| join(a, 0, "")).variadic().infallible();
    all.add("concat_ws", &[Text, Text], Text, |a| match a.values[0] {
        Value::Null => Ok(Value::Null),
        _ => join(a, 1, a.text(0)?),
    })
    .variadic()
    .infallible();
    all.add("lower", &[Text], Text, |a| Ok(String::from_iter(a.text(0)?.chars().map(chars::lower)).into()))
        .batch(|batch| {
            batch.rewrite_texts(0, |text, out| {
                chars::write_lower(text, out);
                Some(())
            })
        })
        .infallible();
    all.add("upper", &[Text], Text, |a| Ok(String::from_iter(a.text(0)?.chars().map(chars::upper)).into()))
        .batch(|batch| {
            batch.rewrite_texts(0, |text, out| {
                text.is_ascii().then(|| out.extend(text.iter().map(u8::to_ascii_uppercase)))
            })
        })
        .infallible();
    all.add("initcap", &[Text], Text, initcap).infallible();
    for parameters in [&[Text, Number][..], &[Text, Number, Text]] {
        all.add("lpad", parameters, Text, |a| padding(a).map(|(text, padding)| (padding + text).into()));
        all.add("rpad", parameters, Text, |a| {
            padding(a).map(|(text, padding)| [text, &padding].concat().into())
        });
    }
    all.add("repeat", &[Text, Number], Text, |a| {
        let (text, count) = (a.text(0)?, a.integer(1)?.max(0) as usize);
        check_len(text.len().saturating_mul(count))?;
        Ok(text.repeat(count).into())
    });
    all.add("reverse", &[Text], Text, |a| Ok(String::from_iter(a.text(0)?.chars().rev()).into()))
        .infallible();
    all.add("replace", &[Text; 3], Text, replace).infallible();
    all.add("translate", &[Text; 3], Text, translate).infallible();
    all.add("chr", &[Number], Text, |a| {
        let letter =
            u32::try_from(a.integer(0)?).ok().and_then(char::from_u32).filter(|&letter| letter != '\0');
        Ok(letter.ok_or_else(|| expected("the code of a character", &a.values[0]))?.to_string().into())
    });
}

/// How many characters a substring skips, and the most that it takes.
fn window(from: i64, count: Option<i64>) -> Outcome<[usize; 2]> {
    let first = from.max(1);
    let taken = match count {
        Some(..0) => return Err("a substring's length may not be negative".into()),
        Some(count) => from.saturating_add(count).saturating_sub(first).max(0),
        None => i64::MAX,
    };
    Ok([(first - 1) as usize, taken as usize])
}

#[inline]
fn bytes_of_window(text: &[u8], [skipped, taken]: [usize; 2]) -> [usize; 2] {
    let start = chars::offset(text, skipped);
    [start, start + chars::offset(&text[start..], taken)]
}

fn substring(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let (text, count) =
        (arguments.text(0)?, (arguments.len() > 2).then(|| arguments.integer(2)).transpose()?);
    let [start, end] = bytes_of_window(text.as_bytes(), window(arguments.integer(1)?, count)?);
    Ok(text[start..end].into())
}

fn substrings<'a>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    let count = if batch.arguments.len() > 2 { Some(batch.constant_integer(2)?) } else { None };
    let window = window(batch.constant_integer(1)?, count).ok()?;
    batch.slice_texts(0, |text| bytes_of_window(text, window))
}

/// The place after `count` characters, or before the last `-count`.
fn cut(text: &str, count: i64) -> usize {
    let before = if count < 0 { (text.chars().count() as i64 + count).max(0) } else { count };
    chars::offset(text.as_bytes(), before as usize)
}

fn left(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let text = arguments.text(0)?;
    Ok(text[..cut(text, arguments.integer(1)?)].into())
}

/// Tells the characters that are to be trimmed.
fn trimmed(arguments: Arguments<'_>) -> Outcome<impl Fn(char) -> bool> {
    const SHORT: usize = 64;
    let set = arguments.text_or(1, " ")?;
    let long = (set.len() > SHORT).then(|| HashSet::<char>::from_iter(set.chars()));
    Ok(move |letter| long.as_ref().map_or_else(|| set.contains(letter), |long| long.contains(&letter)))
}

fn split_part(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let (text, delimiter) = (arguments.text(0)?, arguments.text(1)?);
    let part = match arguments.integer(2)? {
        0 => return Err("split_part counts from 1, or from -1 at the end".into()),
        position if delimiter.is_empty() => matches!(position, 1 | -1).then_some(text),
        position @ 1.. => text.split(delimiter).nth(position as usize - 1),
        position => usize::try_from(text.split(delimiter).count() as i64 + position)
            .ok()
            .and_then(|index| text.split(delimiter).nth(index)),
    };
    Ok(part.unwrap_or_default().into())
}

/// The arguments from `first` on that are not null, with `separator` between them.
fn join<'v>(arguments: Arguments<'v>, first: usize, separator: &str) -> Outcome<Value<'v>> {
    let (mut joined, mut before) = (String::new(), "");
    for index in (first..arguments.len()).filter(|&index| !arguments.values[index].is_null()) {
        append(&mut joined, before)?;
        append(&mut joined, arguments.text(index)?)?;
        before = separator;
    }
    Ok(joined.into())
}

fn concatenate<'a>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    /// Within this, no limit on text can be reached.
    const MOST_BYTES: usize = 4 << 20;
    let mut bytes = Vec::with_capacity(batch.len * 16);
    let spans = batch.zip_texts(|left, right| {
        let start = Some(bytes.len()).filter(|start| start + left.len() + right.len() <= MOST_BYTES)?;
        [left, right].into_iter().for_each(|text| bytes.extend_from_slice(text));
        Some([start as u32, bytes.len() as u32])
    })?;
    Some(batch.spanned(bytes, spans))
}

fn initcap(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let mut is_in_word = false;
    let recase = |letter: char| match std::mem::replace(&mut is_in_word, letter.is_alphanumeric()) {
        true => chars::lower(letter),
        false => chars::upper(letter),
    };
    Ok(String::from_iter(arguments.text(0)?.chars().map(recase)).into())
}

/// As much of the text as fits a width, and what fills the rest.
fn padding(arguments: Arguments<'_>) -> Outcome<(&str, String)> {
    let (text, width, fill) = (arguments.text(0)?, arguments.integer(1)?.max(0), arguments.text_or(2, " ")?);
    check_len(width as usize)?;
    let text = &text[..cut(text, width)];
    let padding = String::from_iter(fill.chars().cycle().take(width as usize - text.chars().count()));
    check_len(text.len() + padding.len())?;
    Ok((text, padding))
}

fn replace(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let (text, old, new) = (arguments.text(0)?, arguments.text(1)?, arguments.text(2)?);
    if old.is_empty() {
        return Ok(text.into());
    }
    if new.len() > old.len() {
        check_len(
            text.matches(old).count().saturating_mul(new.len() - old.len()).saturating_add(text.len()),
        )?;
    }
    Ok(text.replace(old, new).into())
}

fn translate(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let (mut replacements, mut new) = (HashMap::new(), arguments.text(2)?.chars());
    for old in arguments.text(1)?.chars() {
        replacements.entry(old).or_insert(new.next());
    }
    let translate = |letter| replacements.get(&letter).copied().unwrap_or(Some(letter));
    Ok(String::from_iter(arguments.text(0)?.chars().filter_map(translate)).into())
}
