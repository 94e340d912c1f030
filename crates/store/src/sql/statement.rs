//! A statement and its parameters, on their way to be run.

use bytes::Bytes;
use keyfold_rows::sql::{Typed, cast_to};
use keyfold_rows::{Literal, SqlType};
use keyfold_table::{Error, Result};
use keyfold_wire::{DecodeError, Reader};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::script::{Verb, parsed_len};
use crate::codec::{Decode, Encode};
use crate::finite;

/// A parameter from a command line or a URL: JSON if `text` is that, and else text. JSON is passed on as it is written,
/// since a column of text takes it so. Spaces around it would be lost.
pub fn parameter_from_text(text: &str) -> Result<Box<RawValue>> {
    match serde_json::from_str::<Box<RawValue>>(text) {
        Ok(json) if json.get() == text => Ok(json),
        _ => to_raw_value(text).map_err(Error::invalid),
    }
}

/// The values of `$1`, `$2` and so on, as a JSON array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameters {
    pub(super) json: Bytes,
    /// What the first of them are cast to. They are not encoded.
    types: Vec<Option<SqlType>>,
}

impl Parameters {
    /// Takes `()`, a tuple, an array or a slice.
    pub fn new(values: impl Serialize) -> Result<Self> {
        let json = finite::check(&values)
            .and_then(|()| serde_json::to_vec(&values))
            .map_err(|cause| Error::invalid(format!("a parameter has no JSON form: {cause}")))?;
        match &json[..] {
            b"null" => Ok(Self::of_json(Bytes::from_static(b"[]"))),
            [b'[', ..] => Ok(Self::of_json(json.into())),
            _ => Err(Error::invalid(
                "parameters are a tuple, an array or a slice: write a single one as (value,)",
            )),
        }
    }

    /// The values in the array `json`, each cast to its type if it has one. Only a store in this process takes types.
    pub fn typed(json: Bytes, types: Vec<Option<SqlType>>) -> Self {
        Self { json, types }
    }

    pub(super) fn of_json(json: Bytes) -> Self {
        Self::typed(json, Vec::new())
    }

    /// The bytes of their JSON.
    pub fn written_len(&self) -> usize {
        self.json.len()
    }

    /// Each with its type, if all are strings with no escapes.
    pub(super) fn texts(&self) -> Option<Vec<(&str, Option<SqlType>)>> {
        let texts: Vec<&str> = serde_json::from_slice(&self.json).ok()?;
        Some((0..).zip(texts).map(|(place, text)| (text, self.types.get(place).copied().flatten())).collect())
    }

    /// Bytes that tell them from any others.
    pub(super) fn identity(&self) -> Vec<u8> {
        self.json.iter().copied().chain(self.types.iter().map(|ty| ty.map_or(0, |ty| 1 + ty as u8))).collect()
    }

    pub(super) fn parsed_len(&self) -> usize {
        let values = memchr::memchr_iter(b',', &self.json).count();
        3 * self.json.len() + values * (size_of::<Typed>() + size_of::<Literal>() + size_of::<&RawValue>())
    }

    pub(super) fn values(&self) -> Result<Vec<Typed>> {
        let texts: Vec<&RawValue> = serde_json::from_slice(&self.json)
            .map_err(|cause| Error::invalid(format!("the parameters are not a JSON array: {cause}")))?;
        let typed = |(place, text): (usize, &RawValue)| {
            let value = Typed::parameter(text.get());
            let value = value.ok_or_else(|| Error::invalid("a parameter is nested too deeply"))?;
            let Some(&Some(ty)) = self.types.get(place) else { return Ok(value) };
            cast_to(value, ty)
                .map_err(|cause| Error::invalid(format!("{cause}, in the parameter ${}", place + 1)))
        };
        texts.into_iter().enumerate().map(typed).collect()
    }
}

/// One SQL statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    /// Whether its sender has a transaction open. If that has been lost, the statement fails and does not run alone.
    pub in_transaction: bool,
    /// Its text.
    pub text: String,
    /// The values that it may name.
    pub parameters: Parameters,
}

impl Statement {
    /// Whether it may change what is stored, so that it must never be sent twice.
    pub fn may_store(&self) -> bool {
        match Verb::of(&self.text) {
            Verb::Begin | Verb::Rollback | Verb::Read => false,
            Verb::Write => !self.in_transaction,
            Verb::Commit | Verb::Other => true,
        }
    }

    /// Whether it only begins or ends a transaction, and so need not queue behind long queries.
    pub fn is_brief(&self) -> bool {
        matches!(Verb::of(&self.text), Verb::Begin | Verb::Commit | Verb::Rollback)
    }

    /// About the most memory that it takes while it is parsed and planned, which is hundreds of times its bytes.
    pub fn parsed_len(&self) -> usize {
        parsed_len(&self.text) + self.parameters.parsed_len()
    }

    /// Whether a transaction may be open after it.
    pub fn may_leave_transaction(&self) -> bool {
        self.in_transaction || Verb::of(&self.text) == Verb::Begin
    }
}

impl Encode for Statement {
    fn put(&self, out: &mut Vec<u8>) {
        self.in_transaction.put(out);
        self.text.put(out);
        self.parameters.json.put(out);
    }
}

impl Decode for Statement {
    fn take(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (in_transaction, text) = (Decode::take(reader)?, Decode::take(reader)?);
        Ok(Self { in_transaction, text, parameters: Parameters::of_json(Decode::take(reader)?) })
    }
}
