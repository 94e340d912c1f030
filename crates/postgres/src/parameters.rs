//! The types of a prepared statement's parameters, and the values that are bound to them.

use std::collections::BTreeMap;

use bytes::Bytes;
use keyfold_rows::SqlType;
use keyfold_rows::sql::Tokens;
use keyfold_store::sql::{ParameterType, Parameters};
use keyfold_wire::write_json_string;

use crate::error::{PgError, PgResult};
use crate::rows::is_binary;
use crate::values::{array_oid_of, oid_of, text_of, type_of};

/// The oids by which a client leaves a type open.
const UNSPECIFIED: [u32; 2] = [0, 705];

/// What is known of the types of one statement's parameters.
#[derive(Clone, Debug, Default)]
pub struct ParameterTypes {
    oids: Vec<u32>,
    /// What each value is cast to. Text is left to take the type of what is beside it, as a quoted literal does.
    casts: Vec<Option<SqlType>>,
}

/// Text is left open, since drivers also send other types under that name.
fn casts_for<C: FromIterator<Option<SqlType>>>(oids: &[u32]) -> C {
    oids.iter().map(|&oid| type_of(oid).filter(|&ty| ty != SqlType::Text)).collect()
}

impl ParameterTypes {
    /// For the statement `text`, whose client has declared the types `oids` for the first of them.
    pub fn new(text: &str, mut oids: Vec<u32>) -> PgResult<Self> {
        let numbers =
            Tokens::of(text).filter_map(|(_, token)| token.strip_prefix('$')?.parse::<usize>().ok());
        let count = numbers.max().unwrap_or(0).max(oids.len());
        if count > u16::MAX.into() {
            return Err(PgError::new(
                "54000",
                format_args!("a statement may have at most {} parameters", u16::MAX),
            ));
        }
        oids.resize(count, 0);
        Ok(Self { casts: casts_for(&oids), oids })
    }

    /// The type of each, or 0 while that is open.
    pub fn oids(&self) -> &[u32] {
        &self.oids
    }

    /// Whether a value in these `formats` cannot be read until the types are [settled](Self::settle).
    pub fn need_settling(&self, formats: &[i16]) -> bool {
        self.oids
            .iter()
            .enumerate()
            .any(|(place, oid)| UNSPECIFIED.contains(oid) && is_binary(formats, place))
    }

    /// Gives those that are open the types that were `inferred`, or else text.
    pub fn settle(&mut self, inferred: &BTreeMap<usize, ParameterType>) {
        let all = (1..).zip(self.oids.iter_mut().zip(&mut self.casts));
        for (number, (oid, cast)) in all.filter(|(_, (oid, _))| UNSPECIFIED.contains(oid)) {
            (*oid, *cast) = match inferred.get(&number) {
                Some(&ParameterType { ty, is_array: true }) => (array_oid_of(ty), None),
                None | Some(ParameterType { ty: SqlType::Text, .. }) => (oid_of(SqlType::Text), None),
                // A cast to an integer would round, and `qty > 1.5` is not `qty > 2`.
                Some(&ParameterType { ty, .. }) => {
                    (oid_of(ty), Some(if ty.is_number() { SqlType::Numeric } else { ty }))
                }
            };
        }
    }

    /// A null for each, with which to describe the statement.
    pub fn nulls(&self) -> Parameters {
        let nulls = format!("[{}]", vec!["null"; self.oids.len()].join(","));
        Parameters::typed(nulls.into(), casts_for(&self.oids))
    }

    /// The `values` of a Bind message.
    pub fn bind(&self, formats: &[i16], values: &[Option<Bytes>]) -> PgResult<Parameters> {
        let count = self.oids.len();
        if values.len() != count || (formats.len() > 1 && formats.len() != count) {
            let (values, formats) = (values.len(), formats.len());
            let message =
                format!("the statement has {count} parameters, and got {values} values in {formats} formats");
            return Err(PgError::protocol(message));
        }
        let mut json =
            Vec::with_capacity(values.iter().map(|value| 5 + value.as_ref().map_or(0, Bytes::len)).sum());
        json.push(b'[');
        for (place, (value, &oid)) in values.iter().zip(&self.oids).enumerate() {
            json.extend((place > 0).then_some(b','));
            let in_parameter =
                |error: PgError| PgError::new(error.code, format!("{}, in ${}", error.message, place + 1));
            match value {
                Some(value) => {
                    let text = text_of(value, oid, is_binary(formats, place)).map_err(in_parameter)?;
                    write_json_string(&mut json, text.as_bytes());
                }
                None => json.extend_from_slice(b"null"),
            }
        }
        json.push(b']');
        Ok(Parameters::typed(json.into(), self.casts.clone()))
    }
}
