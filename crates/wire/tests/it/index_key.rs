use keyfold_wire::{DecodeError, Dialect, IndexKey, IndexKeySerializer, KeyError, Reader};
use quickcheck::{Gen, QuickCheck};

const DIALECTS: [Dialect; 2] = [Dialect::Standard, Dialect::Polaris];

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

fn key(bytes: &[u8]) -> IndexKey {
    IndexKey::from_bytes(bytes).unwrap()
}

fn serialized(key: &IndexKey, dialect: Dialect) -> Vec<u8> {
    let mut out = Vec::new();
    key.serialize(dialect, &mut out).unwrap();
    out
}

fn read(dialect: Dialect, bytes: &[u8]) -> Result<Option<IndexKey>, DecodeError> {
    IndexKey::deserialize(dialect, &mut Reader::new(bytes))
}

#[test]
fn every_polaris_vector_matches() {
    let lines: Vec<_> = include_str!("../vectors/polaris-keys.tsv").lines().skip(1).collect();
    assert_eq!(lines.len(), 63);
    for line in lines {
        let [raw, bytes, safe, json] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let (key, bytes) = (key(&unhex(raw)), unhex(bytes));
        assert_eq!(serialized(&key, Dialect::Polaris), bytes);
        assert_eq!(key.serialized_size(), bytes.len());
        assert_eq!(key.to_safe_string("> "), format!("> {safe}"));
        assert_eq!(serde_json::to_string(&key).unwrap(), json);
        assert_eq!(serde_json::from_str::<IndexKey>(json).unwrap(), key);
        assert_eq!(read(Dialect::Standard, &serialized(&key, Dialect::Standard)), Ok(Some(key.clone())));
        assert_eq!(read(Dialect::Polaris, &bytes), Ok(Some(key)));
    }
}

#[test]
fn the_standard_dialect_escapes_as_documented() {
    assert_eq!(serialized(&key(b"\0\x01\x02\x03"), Dialect::Standard), b"\0\x02\x01\x02\x02\x03\x01");
}

#[test]
fn a_dialect_refuses_every_escape_but_its_own() {
    for (dialect, allowed) in [(Dialect::Standard, [1, 2]), (Dialect::Polaris, [3, 4])] {
        for byte in 0..=255 {
            assert_eq!(read(dialect, &[b'a', 2, byte, 1]).is_ok(), allowed.contains(&byte));
        }
        assert_eq!(read(dialect, b"a\x02"), Err(DecodeError::Truncated));
        assert_eq!(read(dialect, b"a"), Err(DecodeError::Truncated));
    }
}

#[test]
fn the_value_serializer_tells_null_from_empty() {
    for serializer in DIALECTS.map(IndexKeySerializer) {
        let mut out = Vec::new();
        serializer.serialize(None, &mut out).unwrap();
        serializer.serialize(Some(&key(b"")), &mut out).unwrap();
        serializer.serialize(None, &mut out).unwrap();
        assert_eq!(out, [2, 5, 1, 2, 5]);
        assert_eq!(serializer.serialized_size(None), 2);
        let mut reader = Reader::new(&out);
        assert_eq!(serializer.deserialize(&mut reader), Ok(None));
        assert_eq!(serializer.deserialize(&mut reader), Ok(Some(key(b""))));
        assert_eq!(serializer.skip(&mut reader), Ok(()));
        assert!(reader.is_empty());
    }
}

#[test]
fn lengths_are_limited_when_making_writing_and_reading() {
    assert_eq!(IndexKey::from_text(&"日".repeat(500)).unwrap().as_bytes().len(), 1500);
    assert_eq!(IndexKey::from_text(&"🦀".repeat(251)), Err(KeyError::TextTooLong { units: 502 }));
    assert_eq!(IndexKey::from_bytes(&[0; 1501]), Err(KeyError::TooManyBytes { len: 1501, limit: 1500 }));
    let refused = key(&[0; 501]).serialize(Dialect::Polaris, &mut Vec::new());
    assert_eq!(refused, Err(KeyError::TooManyBytes { len: 501, limit: 500 }));
    for dialect in DIALECTS {
        for byte in [1, b'a'] {
            let longest = serialized(&key(&vec![byte; dialect.max_key_len()]), dialect);
            assert!(read(dialect, &longest).is_ok());
            assert!(matches!(read(dialect, &[b"a", &longest[..]].concat()), Err(DecodeError::Invalid(_))));
        }
    }
}

#[test]
fn a_short_buffer_gets_nothing_or_as_much_as_fits() {
    let (key, mut buffer) = (key(b"a\x01"), [0; 4]);
    let refused = key.serialize_into(Dialect::Polaris, &mut buffer[..2]);
    assert_eq!((refused, buffer), (Err(KeyError::NoRoom { needed: 4, available: 2 }), [0; 4]));
    assert_eq!((key.serialize_no_fail(Dialect::Polaris, &mut buffer[..2]), buffer), (2, *b"a\x02\0\0"));
    assert_eq!((key.serialize_into(Dialect::Polaris, &mut buffer), buffer), (Ok(4), *b"a\x02\x03\x01"));
}

#[test]
fn integers_read_back_and_sort_as_documented() {
    let numbers = [i64::MIN, -1, 0, 1, 256, i64::MAX];
    assert!(numbers.map(IndexKey::ordered_i64).is_sorted());
    assert!(IndexKey::from_i64(-1) > IndexKey::from_i64(i64::MAX));
    for number in numbers {
        assert_eq!(IndexKey::from_i64(number).as_i64(), Ok(number));
        assert_eq!(IndexKey::ordered_i64(number).as_ordered_i64(), Ok(number));
    }
    assert_eq!(key(b"123456789").as_i64(), Err(KeyError::NotAnInteger { len: 9 }));
}

#[test]
fn keys_compare_and_print_as_their_bytes() {
    assert!([b"" as &[u8], b"\0", b"\x01", b"a", b"a\0", b"\x80"].map(key).is_sorted());
    assert!(key(b"ab").starts_with(&key(b"")) && key(b"ab").starts_with(&key(b"ab")));
    assert!(!key(b"a").starts_with(&key(b"ab")));
    assert_eq!("Grüße".parse::<IndexKey>().unwrap().to_string(), "Grüße");
}

#[test]
fn skipping_consumes_what_decoding_does_and_decoding_inverts_encoding() {
    fn holds(bytes: Vec<u8>, polaris: bool) -> bool {
        let bytes: Vec<u8> = bytes.iter().map(|byte| byte % 7).collect();
        let dialect = DIALECTS[usize::from(polaris)];
        let (mut decoder, mut skipper) = (Reader::new(&bytes), Reader::new(&bytes));
        let decoded = IndexKey::deserialize(dialect, &mut decoder);
        let mut again = Vec::new();
        if let Ok(value) = &decoded {
            IndexKeySerializer(dialect).serialize(value.as_ref(), &mut again).unwrap();
            assert_eq!([&again[..], decoder.rest()].concat(), bytes);
        }
        IndexKey::skip(dialect, &mut skipper) == decoded.map(drop) && decoder.rest() == skipper.rest()
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(12, 1)).tests(5000).quickcheck(holds as fn(_, _) -> _);
}
