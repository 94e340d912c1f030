//! Dates, timestamps and intervals. PostgreSQL counts days and microseconds from 2000, so finer digits are cut off.

use std::io::Write;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, datetime};
use keyfold_rows::Number;
use keyfold_rows::parse::{is_timestamp, parse_interval};

const EPOCH: DateTime = datetime(2000, 1, 1, 0, 0, 0, 0);
const UTC: &str = "+00:00";
/// `2024-02-29T13:05:00.123456`
const MICROSECOND_LEN: usize = 26;

/// Respells ISO 8601 with a space and a short offset.
pub(super) fn put_text(out: &mut Vec<u8>, iso: &[u8]) -> Option<()> {
    is_timestamp(iso).then_some(())?;
    let (local, offset) = iso.strip_suffix(UTC.as_bytes()).map_or((iso, ""), |local| (local, "+00"));
    let local = local.get(..MICROSECOND_LEN).unwrap_or(local);
    out.extend(local.iter().map(|&byte| if byte == b'T' { b' ' } else { byte }).chain(offset.bytes()));
    Some(())
}

pub(super) fn days(iso: &str) -> Option<i32> {
    (iso.parse::<Date>().ok()?.duration_since(EPOCH.date()).as_hours() / 24).try_into().ok()
}

pub(super) fn micros(iso: &str) -> Option<i64> {
    let time: DateTime = iso.strip_suffix(UTC).unwrap_or(iso).parse().ok()?;
    time.duration_since(EPOCH).as_nanos().div_euclid(1000).try_into().ok()
}

pub(super) fn date_after(days: i32) -> Option<String> {
    Some(EPOCH.checked_add(SignedDuration::from_hours(24 * i64::from(days))).ok()?.date().to_string())
}

pub(super) fn timestamp_after(micros: i64) -> Option<String> {
    Some(EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()?.to_string())
}

/// As text it has the style that is PostgreSQL's default: `1 year 2 mons 3 days 04:05:06`.
pub(super) fn put_interval(out: &mut Vec<u8>, iso: &str, is_binary: bool) -> Option<()> {
    let (months, days, nanos) = parse_interval(iso)?;
    let micros = i64::try_from(nanos / 1000).ok()?;
    if is_binary {
        out.extend(micros.to_be_bytes().into_iter().chain(days.to_be_bytes()).chain(months.to_be_bytes()));
        return Some(());
    }
    // A part that follows a negative one always has a sign.
    let (mut space, mut plus) = ("", "");
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            let (sign, plural) = (if count > 0 { plus } else { "" }, if count == 1 { "" } else { "s" });
            write!(out, "{space}{sign}{count} {unit}{plural}").ok()?;
            (space, plus) = (" ", if count < 0 { "+" } else { "" });
        }
    }
    if micros != 0 || space.is_empty() {
        let (sign, minutes) = (if micros < 0 { "-" } else { plus }, micros.unsigned_abs() / 60_000_000);
        let micros = micros.unsigned_abs() % 60_000_000;
        let (zero, seconds) = (if micros < 10_000_000 { "0" } else { "" }, micros / 1_000_000);
        write!(out, "{space}{sign}{:02}:{:02}:{zero}{seconds}", minutes / 60, minutes % 60).ok()?;
        let fraction = Number::from_scaled((1_000_000 + micros % 1_000_000).into(), 6).to_string();
        out.extend_from_slice(&fraction.as_bytes()[1..]);
    }
    Some(())
}
