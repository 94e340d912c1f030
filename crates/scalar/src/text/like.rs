//! LIKE and ILIKE.

use keyfold_wire::Value;
use memchr::memmem::Finder;

use super::chars;
use crate::Type::{Boolean, Text};
use crate::Vector;
use crate::arguments::{Arguments, Outcome, expected};
use crate::batch::Batch;
use crate::overload::Overloads;

/// Stands for `_` in a segment. UTF-8 never has this byte.
const ANY_CHAR: u8 = 0xff;
const DEFAULT_ESCAPE: &str = "\\";

pub(super) fn add(all: &mut Overloads) {
    let validate = |pattern: &str| Like::new(pattern, DEFAULT_ESCAPE, false).map(drop);
    all.add("like", &[Text; 2], Boolean, one::<false>)
        .batch(many::<false>)
        .validates(1, validate)
        .infallible();
    all.add("ilike", &[Text; 2], Boolean, one::<true>)
        .batch(many::<true>)
        .validates(1, validate)
        .infallible();
    let validate = |escape: &str| Like::new("", escape, false).map(drop);
    all.add("like", &[Text; 3], Boolean, one::<false>).batch(many::<false>).validates(2, validate);
    all.add("ilike", &[Text; 3], Boolean, one::<true>).batch(many::<true>).validates(2, validate);
}

fn one<const IGNORES_CASE: bool>(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let like = Like::new(arguments.text(1)?, arguments.text_or(2, DEFAULT_ESCAPE)?, IGNORES_CASE)?;
    Ok(like.test::<IGNORES_CASE>(arguments.text(0)?.as_bytes(), &mut Vec::new()).into())
}

fn many<'a, const IGNORES_CASE: bool>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    let escape = if batch.arguments.len() > 2 { batch.constant_text(2)? } else { DEFAULT_ESCAPE };
    let (like, mut lowered) = (Like::new(batch.constant_text(1)?, escape, IGNORES_CASE).ok()?, Vec::new());
    batch.test_texts(0, |text| like.test::<IGNORES_CASE>(text, &mut lowered))
}

/// A pattern, cut into segments at each `%`.
struct Like {
    first: Vec<u8>,
    /// Each with a search for its bytes up to the first `_`.
    middle: Vec<(Finder<'static>, Vec<u8>)>,
    /// `None` if the pattern has no `%`.
    last: Option<Vec<u8>>,
}

impl Like {
    /// Every segment costs a search of some hundred bytes.
    const MAX_SEGMENTS: usize = 10_000;

    fn new(pattern: &str, escape: &str, ignores_case: bool) -> Outcome<Self> {
        if escape.chars().nth(1).is_some() {
            return Err(expected("one character after ESCAPE", &escape.into()));
        }
        let (mut segments, mut segment, mut letters) = (Vec::new(), Vec::new(), pattern.chars());
        while let Some(letter) = letters.next() {
            let letter = match letter {
                _ if escape.starts_with(letter) => {
                    letters.next().ok_or("a LIKE pattern may not end with its escape character")?
                }
                '%' if segments.len() == Self::MAX_SEGMENTS => {
                    return Err(format!("a LIKE pattern may have at most {} wildcards", Self::MAX_SEGMENTS));
                }
                '%' => {
                    segments.push(std::mem::take(&mut segment));
                    continue;
                }
                '_' => {
                    segment.push(ANY_CHAR);
                    continue;
                }
                _ => letter,
            };
            let letter = if ignores_case { chars::lower(letter) } else { letter };
            segment.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
        }
        let mut segments = segments.into_iter();
        let Some(first) = segments.next() else {
            return Ok(Self { first: segment, middle: Vec::new(), last: None });
        };
        let with_search = |mut segment: Vec<u8>| {
            let rest = segment.split_off(memchr::memchr(ANY_CHAR, &segment).unwrap_or(segment.len()));
            (Finder::new(&segment).into_owned(), rest)
        };
        Ok(Self { first, middle: segments.map(with_search).collect(), last: Some(segment) })
    }

    #[inline]
    fn test<const IGNORES_CASE: bool>(&self, text: &[u8], lowered: &mut Vec<u8>) -> bool {
        if !IGNORES_CASE {
            return self.matches(text).is_some();
        }
        lowered.clear();
        chars::write_lower(text, lowered);
        self.matches(lowered).is_some()
    }

    /// A segment has a fixed number of characters, so its first match leaves the most for those after it.
    #[inline]
    fn matches(&self, text: &[u8]) -> Option<()> {
        let text = strip_prefix(text, &self.first)?;
        let Some(last) = &self.last else { return text.is_empty().then_some(()) };
        let mut text = strip_suffix(text, last)?;
        for (search, rest) in &self.middle {
            text = loop {
                let found = &text[search.find(text)?..];
                match strip_prefix(&found[search.needle().len()..], rest) {
                    Some(after) => break after,
                    None => text = strip_prefix(found, &[ANY_CHAR])?,
                }
            };
        }
        Some(())
    }
}

#[inline]
fn strip_prefix<'t>(mut text: &'t [u8], segment: &[u8]) -> Option<&'t [u8]> {
    for &wanted in segment {
        let (&byte, rest) = text.split_first()?;
        text = match wanted {
            _ if wanted == byte => rest,
            ANY_CHAR => &rest[rest.iter().take_while(|&&byte| !chars::starts_char(byte)).count()..],
            _ => return None,
        };
    }
    Some(text)
}

#[inline]
fn strip_suffix<'t>(mut text: &'t [u8], segment: &[u8]) -> Option<&'t [u8]> {
    for &wanted in segment.iter().rev() {
        let (&byte, rest) = text.split_last()?;
        text = match wanted {
            _ if wanted == byte => rest,
            ANY_CHAR => &text[..text.iter().rposition(|&byte| chars::starts_char(byte))?],
            _ => return None,
        };
    }
    Some(text)
}

#[test]
fn like_agrees_with_backtracking() {
    fn naive(text: &[char], pattern: &[char]) -> bool {
        match (text, pattern) {
            (_, []) => text.is_empty(),
            (_, ['%', rest @ ..]) => (0..=text.len()).any(|skipped| naive(&text[skipped..], rest)),
            ([], _) => false,
            ([_, text @ ..], ['_', rest @ ..]) => naive(text, rest),
            ([first, text @ ..], ['\\', wanted, rest @ ..] | [wanted, rest @ ..]) => {
                first == wanted && naive(text, rest)
            }
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30_000 {
        let mut draw = |parts: &[&str]| {
            String::from_iter((0..random.usize(..7)).map(|_| parts[random.usize(..parts.len())]))
        };
        let (text, pattern) = (draw(&["a", "a", "é", "©", "%"]), draw(&["a", "é", "%", "%", "_", "\\%"]));
        let found = Like::new(&pattern, DEFAULT_ESCAPE, false).unwrap().matches(text.as_bytes()).is_some();
        assert_eq!(
            found,
            naive(&Vec::from_iter(text.chars()), &Vec::from_iter(pattern.chars())),
            "{text} {pattern}"
        );
    }
}
