//! The operators, functions and casts of dates, timestamps and intervals.

use keyfold_wire::{Number, Value};

use super::format::Template;
use super::instant::{MICROSECOND, SECOND, Time, not_a_time, time_value};
use super::interval::{Interval, LENGTH_DIGITS, interval_value, not_an_interval};
use super::iso::{self, is_date};
use super::unit::{Length, Unit};
use super::zone::Zone;
use crate::Type::{self, Any, Date, Text, Timestamp, TimestampTz};
use crate::Vector;
use crate::arguments::{Arguments, Outcome, expected};
use crate::batch::Batch;
use crate::number::{Rounding, divide_rounding, times_ratio};
use crate::overload::Overloads;

const N: Type = Type::Number;
const I: Type = Type::Interval;

pub(crate) fn add(all: &mut Overloads) {
    add_arithmetic(all);
    add_intervals(all);
    add_fields(all);
    add_zones(all);
    add_constructors(all);
    add_casts(all);
}

fn add_arithmetic(all: &mut Overloads) {
    for (ty, result) in [(Date, Timestamp), (Timestamp, Timestamp), (TimestampTz, TimestampTz)] {
        all.add("+", &[ty, I], result, |a| a.time_result(a.interval(1)?.after(a.time(0)?)))
            .batch(|batch| shift(batch, Interval::from_value(batch.constant(1)?)?));
        all.add("+", &[I, ty], result, |a| a.time_result(a.interval(0)?.after(a.time(1)?)));
        all.add("-", &[ty, I], result, |a| a.time_result(a.interval(1)?.negated().after(a.time(0)?)))
            .batch(|batch| shift(batch, Interval::from_value(batch.constant(1)?)?.negated()));
    }
    all.add("+", &[Date, N], Date, |a| a.time_result(a.time(0)?.plus(a.integer(1)?, 0)))
        .batch(|batch| shift_days(batch, batch.constant_integer(1)?));
    all.add("+", &[N, Date], Date, |a| a.time_result(a.time(1)?.plus(a.integer(0)?, 0)));
    all.add("-", &[Date, N], Date, |a| a.time_result(a.time(0)?.plus(a.integer(1)?.saturating_neg(), 0)))
        .batch(|batch| shift_days(batch, batch.constant_integer(1)?.saturating_neg()));
    all.add("-", &[Date, Date], N, |a| Ok(i64::from(a.time(0)?.day - a.time(1)?.day).into()))
        .batch(|batch| {
            let days = |later: &[u8], earlier: &[u8]| {
                Some(i64::from(Time::parse(later)?.day - Time::parse(earlier)?.day))
            };
            Some(batch.numbers(batch.zip_texts(days)?, 0))
        })
        .infallible();
    for ty in [Timestamp, TimestampTz] {
        all.add("-", &[ty, ty], I, |a| interval_value(Interval::between(a.time(0)?, a.time(1)?)))
            .infallible();
    }
}

fn add_intervals(all: &mut Overloads) {
    all.add("+", &[I, I], I, |a| interval_value(a.interval(0)?.plus(a.interval(1)?)));
    all.add("-", &[I, I], I, |a| interval_value(a.interval(0)?.plus(a.interval(1)?.negated())));
    all.add("-", &[I], I, |a| interval_value(Some(a.interval(0)?.negated()))).infallible();
    all.add("*", &[I, N], I, |a| interval_value(a.interval(0)?.scaled(a.number(1)?, &1.into())?));
    all.add("*", &[N, I], I, |a| interval_value(a.interval(1)?.scaled(a.number(0)?, &1.into())?));
    all.add("/", &[I, N], I, |a| interval_value(a.interval(0)?.scaled(&1.into(), a.number(1)?)?));
    all.add("interval_of", &[N; 3], I, |a| {
        interval_value(Interval::from_parts([a.number(0)?, a.number(1)?, a.number(2)?]))
    })
    .internal();
    all.add("interval_months", &[I], N, |a| Ok(i64::from(a.interval(0)?.months).into()))
        .infallible()
        .internal();
    all.add("interval_days", &[I], N, |a| Ok(i64::from(a.interval(0)?.days).into())).infallible().internal();
    all.add("interval_seconds", &[I], N, |a| Ok(decimal((a.interval(0)?.nanos, 9)))).infallible().internal();
    // What a comparison sees, so that one day equals 24 hours.
    all.add("interval_length", &[I], N, |a| Ok(decimal((a.interval(0)?.length(), 9))))
        .infallible()
        .internal();
    all.add("interval_text", &[I], Text, |a| Ok(a.text(0)?.get(LENGTH_DIGITS..).unwrap_or_default().into()))
        .infallible()
        .internal();
}

fn add_fields(all: &mut Overloads) {
    let (field, unit) =
        (|name: &str| Unit::parse(name).map(drop), |name: &str| Unit::parse_length(name).map(drop));
    for ty in [Date, Timestamp, TimestampTz] {
        all.add("date_part", &[Text, ty], N, |a| Ok(decimal(Unit::parse(a.text(0)?)?.of(a.time(1)?))))
            .batch(extract)
            .validates(0, field)
            .infallible();
    }
    all.add("date_part", &[Text, I], N, |a| {
        let field = a.interval(1)?.field(Unit::parse(a.text(0)?)?);
        field.map(decimal).ok_or_else(|| expected("a field of an interval", &a.values[0]))
    })
    .validates(0, field);
    all.add("date_trunc", &[Text, I], I, |a| interval_value(Some(a.interval(1)?.truncated(length(a)?))))
        .validates(0, unit);
    for (ty, result) in [(Date, TimestampTz), (Timestamp, Timestamp), (TimestampTz, TimestampTz)] {
        all.add("date_trunc", &[Text, ty], result, |a| a.time_result(Some(length(a)?.truncate(a.time(1)?))))
            .batch(|batch| {
                let length = Unit::parse_length(batch.constant_text(0)?).ok()?;
                map_times(batch, 1, |time| Some(length.truncate(time)))
            })
            .validates(0, unit)
            .infallible();
    }
    for ty in [Timestamp, TimestampTz] {
        all.add("date_bin", &[I, ty, ty], ty, |a| {
            a.time_result(bin(stride(a.interval(0)?)?, a.time(1)?, a.time(2)?))
        })
        .batch(|batch| {
            let stride = stride(Interval::from_value(batch.constant(0)?)?).ok()?;
            let origin = Time::parse(batch.constant_text(2)?.as_bytes())?;
            map_times(batch, 1, |time| bin(stride, time, origin))
        });
    }
    let template = |text: &str| Template::new(text).map(drop);
    all.add("to_char", &[Timestamp, Text], Text, |a| {
        Ok(Template::new(a.text(1)?)?.write(a.time(0)?, false).into())
    })
    .batch(|batch| spell(batch, false))
    .validates(1, template);
    all.add("to_char", &[TimestampTz, Text], Text, |a| {
        Ok(Template::new(a.text(1)?)?.write(a.time(0)?, true).into())
    })
    .batch(|batch| spell(batch, true))
    .validates(1, template);
}

fn add_zones(all: &mut Overloads) {
    let zone = |name: &str| Zone::named(name).map(drop);
    all.add("timezone", &[Text, TimestampTz], Timestamp, |a| {
        let instant = a.time(1)?;
        a.time_result(instant.plus(0, Zone::named(a.text(0)?)?.offset_at(instant).into()))
    })
    .batch(|batch| {
        let zone = Zone::named(batch.constant_text(0)?).ok()?;
        map_times(batch, 1, |instant| instant.plus(0, zone.offset_at(instant).into()))
    })
    .validates(0, zone);
    all.add("timezone", &[Text, Timestamp], TimestampTz, |a| {
        let local = a.time(1)?;
        a.time_result(to_utc((local, Zone::named(a.text(0)?)?.offset_of_local(local))))
    })
    .batch(|batch| {
        let zone = Zone::named(batch.constant_text(0)?).ok()?;
        map_times(batch, 1, |local| to_utc((local, zone.offset_of_local(local))))
    })
    .validates(0, zone);
    all.add("timezone", &[I, TimestampTz], Timestamp, |a| {
        a.time_result(a.time(1)?.plus(0, fixed_offset(a)?))
    });
    all.add("timezone", &[I, Timestamp], TimestampTz, |a| {
        a.time_result(a.time(1)?.plus(0, -fixed_offset(a)?))
    });
    all.add("date_trunc", &[Text, TimestampTz, Text], TimestampTz, |a| {
        a.time_result(truncate_in_zone(length(a)?, a.time(1)?, &Zone::named(a.text(2)?)?))
    })
    .batch(|batch| {
        let length = Unit::parse_length(batch.constant_text(0)?).ok()?;
        let zone = Zone::named(batch.constant_text(2)?).ok()?;
        map_times(batch, 1, |instant| truncate_in_zone(length, instant, &zone))
    })
    .validates(0, |name| Unit::parse_length(name).map(drop))
    .validates(2, zone);
}

fn add_constructors(all: &mut Overloads) {
    all.add("make_date", &[N; 3], Date, |a| a.time_result(Some(make_date(a)?)));
    all.add("make_timestamp", &[N; 6], Timestamp, |a| {
        let (hour, minute, nanos) = (a.integer(3)?, a.integer(4)?, nanos_of(a.number(5)?)?.unwrap_or(-1));
        if !(0..24).contains(&hour)
            || !(0..60).contains(&minute)
            || !(0..60 * i128::from(SECOND)).contains(&nanos)
        {
            return Err(format!("there is no time of day {hour}:{minute:02}:{}", a.number(5)?));
        }
        a.time_result(make_date(a)?.plus(0, i128::from((hour * 60 + minute) * 60 * SECOND) + nanos))
    });
    // A live query puts its own instant in the place of this call.
    all.add("live_now", &[], TimestampTz, |_| Err("only a live query has a clock".into())).internal();
    all.add("to_timestamp", &[N], TimestampTz, |a| {
        a.time_result(nanos_of(a.number(0)?)?.and_then(Time::from_epoch))
    });
    let template = |text: &str| Template::for_reading(text).map(drop);
    all.add("to_timestamp", &[Text, Text], TimestampTz, |a| a.time_result(to_utc(read_by_template(a)?)))
        .validates(1, template);
    all.add("to_date", &[Text, Text], Date, |a| a.time_result(Some(read_by_template(a)?.0)))
        .validates(1, template);
}

fn add_casts(all: &mut Overloads) {
    all.add("cast_date", &[Any], Date, |a| a.time_result(Some(read(a)?.0)))
        .batch(|batch| keep_dates(batch).or_else(|| as_written(batch)));
    all.add("cast_timestamp", &[Any], Timestamp, |a| a.time_result(Some(read(a)?.0))).batch(as_written);
    all.add("cast_timestamptz", &[Any], TimestampTz, |a| a.time_result(to_utc(read(a)?)))
        .batch(|batch| map_times(batch, 0, Some));
    all.add("as_date", &[Any], Date, |a| match to_utc(read(a)?) {
        Some(Time { nanos: 1.., .. }) => Err(expected("a date with no time of day", &a.values[0])),
        time => a.time_result(time),
    })
    .batch(keep_dates)
    .internal();
    // Unlike a cast it skips no space, so text that has an instant sorts near it.
    all.add("instant_in", &[Any], TimestampTz, |a| {
        let is_padded = a.values[0].as_str().is_some_and(|text| text.starts_with(char::is_whitespace));
        let instant = read(a).ok().filter(|_| !is_padded).and_then(|time| a.time_result(to_utc(time)).ok());
        Ok(instant.unwrap_or(Value::Null))
    })
    .batch(|batch| map_times(batch, 0, Some))
    .infallible()
    .internal();
    // These two read what is compared with a time. Only text can be like one.
    all.add("beside_timestamptz", &[Any], TimestampTz, |a| match a.values[0] {
        Value::Text(_) => a.time_result(to_utc(read(a)?)),
        _ => Ok(Value::Null),
    })
    .batch(|batch| map_times(batch, 0, Some))
    .internal();
    // Midnight becomes a date, and any other time sorts between two dates as it is.
    all.add("beside_date", &[Any], Text, |a| match a.values[0] {
        Value::Text(_) => match to_utc(read(a)?) {
            time @ Some(Time { nanos: 0, .. }) => time_value(time, Date),
            time => time_value(time, Timestamp),
        },
        _ => Ok(Value::Null),
    })
    .batch(|batch| {
        let write = |time: Time, out: &mut _| time.write(if time.nanos == 0 { Date } else { Timestamp }, out);
        keep_dates(batch).or_else(|| batch.rewrite_texts(0, |text, out| write(Time::parse(text)?, out)))
    })
    .internal();
    for ty in [Timestamp, TimestampTz] {
        all.add("cast_precision", &[ty, N], ty, |a| {
            let unit = 10_i128.pow(9 - a.integer(1)?.clamp(0, 9) as u32);
            let time = a.time(0)?;
            let nanos = divide_rounding(time.nanos.into(), unit, Rounding::Nearest) * unit;
            a.time_result(Time { nanos: 0, ..time }.plus(0, nanos))
        });
    }
    all.add("cast_interval", &[Any], I, |a| interval_value(Some(read_interval(a, Length::Nanos(SECOND))?)));
    // As in `interval '3' month`, which also drops what is shorter than a month.
    all.add("cast_interval_in", &[Text, Text], I, |a| {
        let unit = Unit::parse_length(a.text(1)?)?;
        let interval = read_interval(a, unit)?;
        interval_value(Some(if matches!(unit, Length::Nanos(..=SECOND)) {
            interval
        } else {
            interval.truncated(unit)
        }))
    })
    .validates(1, |name| Unit::parse_length(name).map(drop));
}

/// A number from a mantissa and a scale, without the zeros that would make it long.
fn decimal((mut mantissa, mut scale): (i128, u32)) -> Value<'static> {
    while scale >= 3 && mantissa % 1000 == 0 {
        (mantissa, scale) = (mantissa / 1000, scale - 3);
    }
    Number::from_scaled(mantissa, scale).into()
}

/// So many seconds, to the nearest microsecond.
fn nanos_of(seconds: &Number<'_>) -> Outcome<Option<i128>> {
    let micros = times_ratio((SECOND / MICROSECOND).into(), seconds, &1.into())?;
    Ok(micros.and_then(|micros| micros.checked_mul(MICROSECOND.into())))
}

fn length(arguments: Arguments<'_>) -> Outcome<Length> {
    Unit::parse_length(arguments.text(0)?)
}

fn to_utc((local, offset): (Time, i64)) -> Option<Time> {
    local.plus(0, (-offset).into())
}

/// The time that the first argument writes, and its offset. After a space, it may have an offset or a zone's name.
fn read(arguments: Arguments<'_>) -> Outcome<(Time, i64)> {
    let with_zone = |text: &str| {
        let (local, zone) = text.rsplit_once(' ')?;
        // An offset parses only after a time with none.
        let midnight = if is_date(local.as_bytes()) { "T00:00" } else { "" };
        let with_offset = |offset: &str| Time::parse_written([local, midnight, offset].concat().as_bytes());
        zone.starts_with(['+', '-', 'Z']).then(|| with_offset(zone)).flatten().or_else(|| {
            let (local, _) = with_offset("Z")?;
            Some((local, Zone::named(zone).ok()?.offset_of_local(local)))
        })
    };
    let text = arguments.values[0].as_str().unwrap_or_default().trim_ascii();
    Time::parse_written(text.as_bytes())
        .or_else(|| with_zone(text))
        .ok_or_else(|| not_a_time(&arguments.values[0]))
}

fn read_by_template(arguments: Arguments<'_>) -> Outcome<(Time, i64)> {
    Template::for_reading(arguments.text(1)?)?.read(arguments.text(0)?)
}

fn read_interval(arguments: Arguments<'_>, default: Length) -> Outcome<Interval> {
    let value = &arguments.values[0];
    value.as_str().and_then(|text| Interval::parse(text, default)).ok_or_else(|| not_an_interval(value))
}

fn make_date(arguments: Arguments<'_>) -> Outcome<Time> {
    let parts = [arguments.integer(0)?, arguments.integer(1)?, arguments.integer(2)?];
    let [year, month, day] = parts.map(|part| i32::try_from(part).unwrap_or(0));
    let date = Some(iso::Date { year, month, day }).filter(|date| date.is_valid());
    date.map(Time::midnight)
        .ok_or_else(|| format!("there is no date {}-{:02}-{:02}", parts[0], parts[1], parts[2]))
}

fn fixed_offset(arguments: Arguments<'_>) -> Outcome<i128> {
    match arguments.interval(0)? {
        Interval { months: 0, days: 0, nanos } => Ok(nanos),
        _ => Err("an interval that stands for a time zone may not have months or days".into()),
    }
}

fn truncate_in_zone(length: Length, instant: Time, zone: &Zone) -> Option<Time> {
    let offset = zone.offset_at(instant);
    let start = instant.plus(0, offset.into()).map(|local| length.truncate(local));
    // An hour that the clocks repeat is two hours, but a day starts at its own offset.
    let offset =
        |start| if matches!(length, Length::Nanos(_)) { offset } else { zone.offset_of_local(start) };
    start.and_then(|start| to_utc((start, offset(start))))
}

fn stride(interval: Interval) -> Outcome<i128> {
    match interval.length() {
        length @ 1.. if interval.months == 0 => Ok(length),
        _ => Err("date_bin needs a positive interval with no months or years".into()),
    }
}

fn bin(stride: i128, time: Time, origin: Time) -> Option<Time> {
    time.plus(0, -(time.since_epoch() - origin.since_epoch()).rem_euclid(stride))
}

#[inline]
fn map_times<'a>(
    batch: Batch<'_, 'a>,
    index: usize,
    map: impl Fn(Time) -> Option<Time>,
) -> Option<Vector<'a>> {
    batch.rewrite_texts(index, |text, out| map(Time::parse(text)?)?.write(batch.result, out))
}

fn shift<'a>(batch: Batch<'_, 'a>, interval: Interval) -> Option<Vector<'a>> {
    map_times(batch, 0, |time| interval.after(time))
}

fn shift_days<'a>(batch: Batch<'_, 'a>, days: i64) -> Option<Vector<'a>> {
    map_times(batch, 0, |time| time.plus(days, 0))
}

fn spell<'a>(batch: Batch<'_, 'a>, is_zoned: bool) -> Option<Vector<'a>> {
    let template = Template::new(batch.constant_text(1)?).ok()?;
    batch.rewrite_texts(0, |text, out| {
        out.extend_from_slice(template.write(Time::parse(text)?, is_zoned).as_bytes());
        Some(())
    })
}

fn keep_dates<'a>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    batch.keep_texts(0, is_date)
}

fn as_written<'a>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    batch.rewrite_texts(0, |text, out| Time::parse_written(text)?.0.write(batch.result, out))
}

fn extract<'a>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    let unit = Unit::parse(batch.constant_text(0)?).ok()?;
    let of_dates = match unit {
        Unit::Year => batch.measure_texts(1, |text| Some(iso::Date::parse(text)?.year.into())),
        Unit::Month => batch.measure_texts(1, |text| Some(iso::Date::parse(text)?.month.into())),
        _ => None,
    };
    of_dates.or_else(|| {
        batch.measure_texts(1, |text| match unit.of(Time::parse(text)?) {
            (whole, 0) => Some(whole as i64),
            field => decimal(field).as_number()?.as_i64(),
        })
    })
}
