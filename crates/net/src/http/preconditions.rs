//! A row's entity tag, and the conditions on it that RFC 9110 defines in section 13.

use hyper::header::{HeaderName, IF_MATCH, IF_NONE_MATCH};
use hyper::{HeaderMap, StatusCode};
use keyfold_table::{Error, ErrorKind, Result, Snapshot};

use super::failure::Failure;

/// The tag of a row of `rows`, with its quotes. Versions start again in a table that is made again, but its log's id differs.
pub(super) fn entity_tag(rows: &Snapshot, version: u64) -> String {
    format!("\"{:x}-{version}\"", rows.position().log_id)
}

pub(super) struct Preconditions<'a> {
    if_match: Option<Tags<'a>>,
    if_none_match: Option<Tags<'a>>,
}

#[derive(Debug, PartialEq)]
enum Tags<'a> {
    Any,
    /// Each has its quotes, and its `W/` if it is weak.
    Listed(Vec<&'a [u8]>),
}

impl<'a> Preconditions<'a> {
    /// A malformed condition is refused, since ignoring it would make the write unconditional.
    pub(super) fn of(headers: &'a HeaderMap) -> Result<Self> {
        let tags = |name: HeaderName| {
            let lines = Vec::from_iter(headers.get_all(&name).iter().map(|line| line.as_bytes()));
            let malformed =
                || Error::invalid(format!("{name} takes * or a list of ETags, each in its double quotes"));
            (!lines.is_empty()).then(|| Tags::parse(&lines).ok_or_else(malformed)).transpose()
        };
        Ok(Self { if_match: tags(IF_MATCH)?, if_none_match: tags(IF_NONE_MATCH)? })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.if_match.is_none() && self.if_none_match.is_none()
    }

    /// Whether a reader has the row with the tag `current` already.
    pub(super) fn is_unmodified(&self, current: &str) -> Result<bool, Failure> {
        self.check_match(Some(current))?;
        Ok(self.excludes(current))
    }

    /// Fails unless a write may go ahead on the row with the tag `current`, or on none.
    pub(super) fn check_write(&self, current: Option<&str>) -> Result<(), Failure> {
        self.check_match(current)?;
        if current.is_some_and(|tag| self.excludes(tag)) {
            Err(failed("If-None-Match", current))
        } else {
            Ok(())
        }
    }

    fn check_match(&self, current: Option<&str>) -> Result<(), Failure> {
        let holds = |tags: &Tags| current.is_some_and(|tag| tags.include(|it| it == tag.as_bytes()));
        if self.if_match.as_ref().is_none_or(holds) { Ok(()) } else { Err(failed("If-Match", current)) }
    }

    fn excludes(&self, current: &str) -> bool {
        self.if_none_match.as_ref().is_some_and(|tags| tags.include(|it| opaque(it) == current.as_bytes()))
    }
}

fn failed(header: &str, current: Option<&str>) -> Failure {
    let state = current.map_or("there is no such row".into(), |tag| format!("the row's ETag is {tag}"));
    let error = Error::new(ErrorKind::ConditionFailed, format!("{header} does not hold: {state}"));
    Failure::new(StatusCode::PRECONDITION_FAILED, error)
}

/// `tag` without the mark of a weak one.
fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

impl<'a> Tags<'a> {
    fn parse(lines: &[&'a [u8]]) -> Option<Self> {
        if lines == [b"*"] {
            return Some(Self::Any);
        }
        let mut tags = Vec::new();
        for mut rest in lines.iter().copied() {
            // A tag may hold a comma, and a list may have empty members.
            while let Some(start) = rest.iter().position(|byte| !b", \t".contains(byte)) {
                let inside = opaque(&rest[start..]).strip_prefix(b"\"")?;
                let end = rest.len() - inside.len() + inside.iter().position(|&byte| byte == b'"')? + 1;
                tags.push(&rest[start..end]);
                rest = Some(rest[end..].trim_ascii_start()).filter(|rest| matches!(rest, [] | [b',', ..]))?;
            }
        }
        (!tags.is_empty()).then_some(Self::Listed(tags))
    }

    fn include(&self, is_current: impl Fn(&[u8]) -> bool) -> bool {
        match self {
            Self::Any => true,
            Self::Listed(tags) => tags.iter().any(|tag| is_current(tag)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_quoted_tags_between_commas() {
        let listed = Tags::Listed(vec![br#""a,b""#, br#"W/"""#, br#""c""#]);
        assert_eq!(Tags::parse(&[br#","a,b" ,, W/"""#, br#""c""#]), Some(listed));
        for wrong in ["", ",", "a", "\"a", "\"a\" \"b\"", "\"a\"b", "*, \"a\"", "w/\"a\"", "W/"] {
            assert_eq!(Tags::parse(&[wrong.as_bytes()]), None, "{wrong}");
        }
    }
}
