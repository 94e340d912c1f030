//! The events that a watch prints, read back.

use keyfold_rows::Raw;
use keyfold_rows::parse::{Fault, Scanner};

use super::Problem;
use super::lines::scanned_bytes;
use super::record::{MAX_KEY_LEN, MAX_VALUE_LEN};

const NAMES: [&str; 9] =
    ["event", "key", "key_base64", "value", "value_base64", "position", "old", "old_base64", "cause"];

/// One line of a watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are named as a watch prints them")]
pub enum WatchEvent<'a> {
    Insert { key: &'a [u8], value: &'a [u8] },
    Update { key: &'a [u8], value: &'a [u8] },
    Remove { key: &'a [u8] },
    Ready,
    Commit,
    Reset,
}

/// The members of an event, in the order of [`NAMES`].
struct EventMembers<'a> {
    found: [Option<Raw<'a>>; NAMES.len()],
    has_others: bool,
}

impl<'a> EventMembers<'a> {
    /// Those that come before any fault.
    fn scan(scanner: &mut Scanner<'a>) -> (Self, Result<(), Fault>) {
        let mut members = Self { found: Default::default(), has_others: false };
        // The value is one level down.
        scanner.max_depth += 1;
        let scanned = scanner.object(0, |name, raw| {
            match NAMES.iter().position(|known| known.as_bytes() == &*name.bytes()) {
                Some(index) => members.found[index] = Some(raw),
                None => members.has_others = true,
            }
        });
        (members, scanned.and_then(|()| scanner.finish()))
    }
}

/// Whether `head`, which may end anywhere, starts with an event and not with a record that merely has a field
/// named `event`.
pub(super) fn starts_with_event(head: &[u8]) -> bool {
    let (EventMembers { found, has_others }, _) =
        EventMembers::scan(&mut Scanner::new(head.trim_ascii_start()));
    let [event, key, key_base64, _, _, position, ..] = found;
    !has_others
        && match event.and_then(Raw::text).as_deref() {
            Some("insert" | "update" | "remove") => key.or(key_base64).is_some(),
            Some("ready" | "commit") => position.is_some(),
            kind => kind == Some("reset"),
        }
}

/// Gives `visit` the event that `line` holds.
pub(super) fn decode(line: &[u8], visit: impl FnOnce(WatchEvent<'_>)) -> Result<(), Problem> {
    let mut scanner = Scanner::new(line);
    let (members, scanned) = EventMembers::scan(&mut scanner);
    scanned.map_err(|fault| Problem::in_json(fault, &scanner))?;
    let [event, key, key_base64, value, value_base64, ..] = members.found;
    let key = || match scanned_bytes(key, key_base64).map_err(|_| Problem::NotAnEvent)? {
        key if key.len() > MAX_KEY_LEN => Err(Problem::KeyTooLong(key.len())),
        key => Ok(key),
    };
    let value = || match scanned_bytes(value, value_base64).map_err(|_| Problem::EventWithoutValue)? {
        value if value.len() > MAX_VALUE_LEN => Err(Problem::ValueTooLong(value.len())),
        value => Ok(value),
    };
    match event.and_then(Raw::text).as_deref() {
        Some("insert") => visit(WatchEvent::Insert { key: &key()?, value: &value()? }),
        Some("update") => visit(WatchEvent::Update { key: &key()?, value: &value()? }),
        Some("remove") => visit(WatchEvent::Remove { key: &key()? }),
        Some("ready") => visit(WatchEvent::Ready),
        Some("commit") => visit(WatchEvent::Commit),
        Some("reset") => visit(WatchEvent::Reset),
        _ => return Err(Problem::NotAnEvent),
    }
    Ok(())
}
