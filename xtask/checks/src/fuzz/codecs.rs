//! The small decoders. Whatever one accepts must come back from its own encoding.

use std::fmt::Debug;
use std::ops::RangeBounds;
use std::str::FromStr;

use keyfold::coord::{Entry, Key, RoleInfo, RoleStateBuilder};
use keyfold::log::{Headers, Record};
use keyfold::rows::{Batcher, Comparison, Fields, FilterError, Lints};
use keyfold::table::{Change, Changes};
use keyfold::wire::{DecodeError, Dialect, IndexKey, Number, Predicate, Reader, Value, varint};
use keyfold::{Batch, Filter, Position, Query, Store, Token};

use super::{Target, bytes_of, samples_of};

const ROWS: [(&str, &str); 4] = [
    ("a", r#"{"g":"x","n":1.5,"o":{"p":true}}"#),
    ("a/é", r#"{"g":"x","n":-20}"#),
    ("b", r#"{"g":7,"n":1e30,"o":[1]}"#),
    ("", "text"),
];

/// Decodes the start of the reader, and checks that encoding it loses nothing.
fn round_trip<T: PartialEq + Debug>(
    reader: &mut Reader<'_>,
    decode: impl Fn(&mut Reader<'_>) -> Result<T, DecodeError>,
    encode: impl Fn(&T, &mut Vec<u8>),
) -> Option<T> {
    let value = decode(reader).ok()?;
    let bytes = bytes_of(|out| encode(&value, out));
    let mut again = Reader::new(&bytes);
    assert_eq!((decode(&mut again).as_ref(), again.rest()), (Ok(&value), &[][..]));
    Some(value)
}

/// Parses the input, and checks that printing it loses nothing.
fn reprint<T: FromStr + ToString + PartialEq + Debug>(input: &[u8]) -> Option<T> {
    let value: T = str::from_utf8(input).ok()?.parse().ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
    Some(value)
}

pub(super) const PREDICATE: Target = Target {
    name: "predicate",
    check: |input| {
        let mut reader = Reader::new(input);
        let Ok(predicate) = Predicate::decode(&mut reader) else { return };
        assert_eq!([&predicate.to_bytes(), reader.rest()].concat(), input);
        let (text, operand) = (reader.rest(), predicate.operand().unwrap_or("").as_bytes());
        let expected = match predicate {
            Predicate::All => true,
            Predicate::KeyEquals(_) | Predicate::ValueEquals(_) => text == operand,
            Predicate::KeyStartsWith(_) => text.starts_with(operand),
            Predicate::ValueContains(_) => (0..=text.len()).any(|at| text[at..].starts_with(operand)),
        };
        assert_eq!(predicate.matches(text, Some(text)), expected);
    },
    samples: || (1..=5).map(|kind| [&[kind], "\0\0\0\x03aéaé".as_bytes()].concat()).collect(),
};

pub(super) const KEY: Target = Target {
    name: "key",
    check: |input| {
        for dialect in [Dialect::default(), Dialect::Polaris] {
            let (mut reader, mut skipper) = (Reader::new(input), Reader::new(input));
            if let Ok(key) = IndexKey::deserialize(dialect, &mut reader) {
                IndexKey::skip(dialect, &mut skipper).unwrap();
                assert_eq!(skipper.rest(), reader.rest());
                if let Some(key) = key {
                    assert_eq!(
                        [&bytes_of(|out| key.serialize(dialect, out).unwrap()), reader.rest()].concat(),
                        input
                    );
                }
            }
            let Ok(key) = IndexKey::from_bytes(input) else { continue };
            let mut bytes = Vec::new();
            if key.serialize(dialect, &mut bytes).is_ok() {
                assert_eq!(bytes.len(), key.serialized_size());
                assert!(key.to_safe_string("").chars().all(|character| !character.is_control()));
                assert_eq!(IndexKey::deserialize(dialect, &mut Reader::new(&bytes)), Ok(Some(key)));
            }
        }
    },
    samples: || {
        samples_of([&b"abc\x01rest"[..], b"\0", b"\x02\x03\x02\x04\xff\x01", &[b'k'; 500], &[2; 1500]])
    },
};

/// Values in their sortable form, and numbers as text.
pub(super) const VALUE: Target = Target {
    name: "value",
    check: |input| {
        let mut reader = Reader::new(input);
        let decode = |reader: &mut Reader<'_>| Value::decode(reader).map(Value::into_owned);
        let mut values: Vec<_> =
            std::iter::from_fn(|| round_trip(&mut reader, decode, Value::encode)).collect();
        for text in input.split(|&byte| byte == b' ').filter_map(|word| str::from_utf8(word).ok()) {
            let Some(number) = Number::parse(text) else { continue };
            assert_eq!(Ok(number.to_f64()), text.parse());
            assert_eq!(Number::parse(&number.to_string()).as_ref(), Some(&number));
            values.push(number.into_owned().into());
        }
        for [left, right] in values.array_windows() {
            let [left_bytes, right_bytes] = [left, right].map(|value| bytes_of(|out| value.encode(out)));
            assert_eq!(Value::decode(&mut Reader::new(&left_bytes)).as_ref(), Ok(left));
            assert_eq!(left_bytes.cmp(&right_bytes), left.cmp(right), "{left} and {right}");
            if let (Some(left), Some(right)) = (left.as_number(), right.as_number()) {
                assert!(left > right || left.to_f64() <= right.to_f64(), "{left} and {right}");
            }
        }
    },
    samples: || {
        let values =
            [Value::Null, true.into(), (-15).into(), 0.into(), 1e200.into(), 0.25.into(), "a\0é".into()];
        let numbers =
            "1 1.0 -0.0 10e-1 9223372036854775808 0.000000000000000000012 -1E+400 1e9223372036854775807";
        vec![bytes_of(|out| values.iter().for_each(|value| value.encode(out))), numbers.into()]
    },
};

/// Records of the coordination log, each as a key, a value and headers; and a role's description.
pub(super) const ROLE: Target = Target {
    name: "role",
    check: |input| {
        round_trip(&mut Reader::new(input), RoleInfo::decode, RoleInfo::encode);
        let (mut reader, mut builder) = (Reader::new(input), None);
        for offset in 0.. {
            let (Ok(key), Ok(value), Ok(headers)) = (reader.bytes(), reader.bytes(), reader.bytes()) else {
                break;
            };
            let headers = Headers(headers);
            let record =
                Record { partition: 0, offset, timestamp: 0, key: Some(key), value: Some(value), headers };
            let Ok(entry) = Entry::decode(&record) else { continue };
            assert_eq!(entry.key.encode(), key);
            assert_eq!(entry.value.as_ref().map_or(Vec::new(), |value| value.encode()), value);
            let state = builder
                .get_or_insert_with(|| RoleStateBuilder::new(entry.key.role().clone()))
                .apply(entry)
                .build();
            assert!(state.roster.is_sorted_by_key(|seat| seat.offset));
            assert!(state.roster.iter().all(|seat| state.seat(&seat.member) == Some(seat)));
        }
    },
    samples: || {
        use keyfold::coord::{Lease, Name, Registration, Stamp, Value};
        let [role, member] = ["role", "a"].map(|name| Name::new(name).unwrap());
        let token = keyfold::log::FenceToken { producer_id: 7, epoch: 1 };
        let lease = Lease { member: member.clone(), token, granted_at: 5, deadline: 35 };
        let registration = Registration { member: member.clone(), registered_at: 3 };
        let stamp = Stamp { term: Some(2), instance: Some(9) }.encode();
        let parts = [
            Key::Registration { role: role.clone(), member }.encode(),
            Value::Registration(registration).encode(),
            stamp.clone(),
            Key::Lease { role }.encode(),
            Value::Lease(lease).encode(),
            stamp,
        ];
        let records = bytes_of(|out| parts.iter().for_each(|part| varint::put_bytes(out, part)));
        vec![records, b"\x01r\x01\x01a\x02\x46\x02\x01a\x01b\0".into()]
    },
};

pub(super) const POSITION: Target = Target {
    name: "position",
    check: |input| {
        reprint::<Token>(input);
        round_trip(&mut Reader::new(input), Position::decode, Position::encode);
        if let Some(token) = round_trip(&mut Reader::new(input), Token::decode, Token::encode) {
            assert_eq!(reprint(token.to_string().as_bytes()), Some(token));
        }
    },
    samples: || {
        let token = Token::new(Position { log_id: 7, offsets: [3, 300].into(), proof: 1 << 40 }, 9);
        vec![bytes_of(|out| token.encode(out)), token.to_string().into()]
    },
};

fn sample_filter() -> Filter {
    Filter::all()
        .prefix("a")
        .unwrap()
        .contains("x")
        .unwrap()
        .field("n < 2")
        .unwrap()
        .field("o.p != null")
        .unwrap()
}

fn lint(filter: &Filter) -> Result<(), FilterError> {
    let mut lints = Lints::new(filter, [])?;
    ROWS.iter().for_each(|(_, row)| lints.see(row.as_bytes()));
    lints.finish()
}

pub(super) const FILTER: Target = Target {
    name: "filter",
    check: |input| {
        let parsed = (reprint::<Comparison>(input).map(Filter::from))
            .or_else(|| Filter::all().condition(str::from_utf8(input).ok()?).ok())
            .map(|filter| bytes_of(|out| filter.encode(out)));
        let filter =
            round_trip(&mut Reader::new(parsed.as_deref().unwrap_or(input)), Filter::decode, Filter::encode);
        assert!(filter.is_some() || parsed.is_none());
        let Some(filter) = filter else { return };
        round_trip(&mut Reader::new(input), Filter::decode, Filter::encode_as_written);
        assert_eq!(lint(&filter.clone().unchecked()), Ok(()));
        // A refusal offers a spelling that gets past the same check: the parser's, and then that of the rows.
        let parsed = str::from_utf8(input).ok().and_then(|text| match text.parse::<Filter>() {
            Err(FilterError::Doubtful { literal, .. }) => Some(literal.parse().unwrap()),
            other => other.ok(),
        });
        if let Some(Err(FilterError::Doubtful { literal, .. })) = parsed.as_ref().map(lint) {
            assert_eq!(lint(&literal.parse().unwrap()), Ok(()));
        }
        // Its SQL is bound, unless that is wrong.
        let filter = Filter::from_expr(filter.expr().clone());
        let mut bytes = Vec::new();
        filter.encode(&mut bytes);
        assert!(Filter::decode(&mut Reader::new(&bytes)).ok().is_none_or(|decoded| decoded == filter));
        for (key, row) in ROWS.map(|(key, row)| (key.as_bytes(), row.as_bytes())) {
            let matches = filter.matches(key, row);
            let (on_rows, on_fields) = filter.split_off_fields();
            let (mut batch, mut selected) = (Batcher::new(&Fields::new(filter.fields())), vec![0]);
            batch.push(row);
            batch.finish();
            on_fields.expr().select(&batch, &mut selected);
            assert_eq!(on_rows.matches(key, row) && selected == [0], matches);
            assert!(!matches || filter.key_bounds().contains(&key.to_vec()));
            let terms = filter.expr().index_terms();
            assert!(!matches || terms.iter().any(|term| term.predicate().matches(key, Some(row))));
        }
    },
    samples: || {
        let texts = ["n >= -1.50e3", r#""a<b" != "é\n""#, "g == x y", "o = [1, {}]", "o.p <> null"];
        let mistakes = ["g = x or g = 'É'", "G = (x, İ) OR y%", "n < now()", "o.P = NULL"];
        let compound = sample_filter().not().unwrap().or(Filter::all().field("g = x").unwrap()).unwrap();
        let conditions = [
            "n IN (1, 2.5, NULL) OR _key LIKE 'a%' AND NOT g IS DISTINCT FROM 'x'",
            "CASE WHEN n <> 0 THEN 1 / n ELSE coalesce(o.p, 2) END > length(_value->>'g')",
        ];
        let unbound = conditions.map(|condition| Filter::sql(condition).unwrap());
        let bound = unbound.each_ref().map(|filter| Filter::from_expr(filter.expr().clone()));
        let filters = [[sample_filter(), compound], unbound, bound].concat();
        let encoded = filters.iter().map(|filter| bytes_of(|out| filter.encode(out))).collect();
        [samples_of(texts), samples_of(mistakes), samples_of(conditions), encoded].concat()
    },
};

/// A query that decodes is also run, once and live.
pub(super) const QUERY: Target = Target {
    name: "query",
    check: |input| {
        let Some(query) = round_trip(&mut Reader::new(input), Query::decode, Query::encode) else { return };
        let table = Store::in_memory().table("t").unwrap();
        ROWS.iter().for_each(|(key, row)| _ = table.put(key, row).unwrap());
        let Ok(Ok(mut once)) = table.group(&query).map(|groups| groups.rows.collect::<Result<Vec<_>, _>>())
        else {
            return;
        };
        assert!(once.iter().all(|(_, row)| keyfold::rows::is_object(row)));
        let events = table.watch_groups(&Query { memory: None, ..query }).unwrap();
        let mut live: Vec<_> = events
            .map_while(|event| match event.unwrap() {
                keyfold::Event::Insert { key, value } => Some((key, value)),
                _ => None,
            })
            .collect();
        live.sort();
        once.sort();
        assert_eq!(live, once);
    },
    samples: || {
        let queries = [
            Query::new("g,o", "count,sum:n,avg:n").unwrap().order_by("sum_n:desc,g").unwrap().limit(2),
            Query::new("", "min:g,max:n,distinct:o,count:n").unwrap().filter(sample_filter()),
            Query::new("n", "count").unwrap().unordered().memory(1 << 24),
        ];
        queries.map(|query| bytes_of(|out| query.encode(out))).into()
    },
};

pub(super) const CHANGES: Target = Target {
    name: "changes",
    check: |input| {
        let Ok(changes) = Changes::from_bytes(input.to_vec().into()) else { return };
        let list: Vec<_> = changes.iter().collect();
        assert!(list.iter().copied().collect::<Changes>().iter().eq(changes.iter()));
        assert_eq!((changes.len(), changes.clone().into_events().count()), (list.len(), list.len()));
        let mut back = changes.clone();
        let front = back.split_front(input.len() / 2);
        assert!(front.iter().chain(back.iter()).eq(list) && front.len() + back.len() == changes.len());
    },
    samples: || {
        let values = [None, Some(&b"old"[..]), Some(b"new"), None];
        let changes = values.array_windows().filter_map(|&[old, new]| Change::between(b"key", old, new));
        samples_of([changes.collect::<Changes>().as_bytes()])
    },
};

pub(super) const BATCH: Target = Target {
    name: "batch",
    check: |input| {
        let (mut batch, mut copy) = (Batch::new(), Batch::new());
        if batch.extend_from_bytes(input).is_err() {
            return;
        }
        batch.iter().for_each(|write| _ = copy.push(write));
        assert!(copy.iter().eq(batch.iter()) && copy.len() == batch.len());
    },
    samples: || {
        let headers = Headers(b"\x05cause\x07expired");
        let write = keyfold::log::Write { key: b"k", value: None, headers, partition: Some(2) };
        samples_of([Batch::new().put("key", "value").delete("gone").put("", "").push(write).as_bytes()])
    },
};
