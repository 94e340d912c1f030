//! Query parameters, which are named as the command line's flags.

use std::str::FromStr;

use keyfold_rows::{Filter, FilterError};
use keyfold_store::sql::parameter_from_text;
use keyfold_table::{Error, Result, Scan, WatchOptions};
use keyfold_view::Query;
use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;

/// The parameters that have not been used yet. Values are bytes, as keys are.
pub(super) struct Params {
    unused: Vec<(Vec<u8>, Vec<u8>)>,
    known: Vec<&'static str>,
}

impl Params {
    pub(super) fn new(query: &str) -> Self {
        let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).collect();
        let pairs = query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Self { unused: pairs.map(|(name, value)| (decode(name), decode(value))).collect(), known: Vec::new() }
    }

    fn all(&mut self, name: &'static str) -> Vec<Vec<u8>> {
        self.known.push(name);
        self.take(name)
    }

    fn take(&mut self, name: &str) -> Vec<Vec<u8>> {
        self.unused.extract_if(.., |(found, _)| found == name.as_bytes()).map(|(_, value)| value).collect()
    }

    fn texts(&mut self, name: &'static str) -> Result<Vec<String>> {
        self.all(name).into_iter().map(|value| text(name, value)).collect()
    }

    fn bytes(&mut self, name: &'static str) -> Result<Option<Vec<u8>>> {
        let mut values = self.all(name);
        if values.len() > 1 {
            Err(Error::invalid(format!("{name} is given twice")))
        } else {
            Ok(values.pop())
        }
    }

    pub(super) fn parsed<T: FromStr<Err: std::fmt::Display>>(
        &mut self,
        name: &'static str,
    ) -> Result<Option<T>> {
        let parse =
            |value| text(name, value)?.parse().map_err(|cause| Error::invalid(format!("{name}: {cause}")));
        self.bytes(name)?.map(parse).transpose()
    }

    pub(super) fn flag(&mut self, name: &'static str) -> Result<bool> {
        match self.bytes(name)?.as_deref() {
            Some(b"" | b"true" | b"1") => Ok(true),
            None | Some(b"false" | b"0") => Ok(false),
            Some(_) => Err(Error::invalid(format!("{name} takes no value, or else true or false"))),
        }
    }

    /// Every path takes them, so they are not listed as the parameters of one.
    pub(super) fn tickets(&mut self) -> Vec<Vec<u8>> {
        self.take("ticket")
    }

    /// The values of `$1`, `$2` and so on. Each is JSON as it is written, or else text.
    pub(super) fn sql_values(&mut self) -> Result<Vec<Box<RawValue>>> {
        self.texts("param")?.iter().map(|text| parameter_from_text(text)).collect()
    }

    fn filter(&mut self) -> Result<Filter> {
        type Narrow = fn(Filter, &str) -> Result<Filter, FilterError>;
        let narrowings: [(_, Narrow); 5] = [
            ("key", Filter::key),
            ("prefix", Filter::prefix),
            ("value", Filter::value),
            ("contains", Filter::contains),
            ("where", Filter::condition),
        ];
        let mut filter = Filter::all();
        for (name, narrow) in narrowings {
            for operand in self.texts(name)? {
                filter =
                    narrow(filter, &operand).map_err(|cause| Error::invalid(format!("{name}: {cause}")))?;
            }
        }
        Ok(filter)
    }

    pub(super) fn scan(&mut self) -> Result<Scan> {
        Scan {
            filter: self.filter()?,
            from: self.bytes("from")?,
            to: self.bytes("to")?,
            reverse: self.flag("reverse")?,
            limit: self.parsed("limit")?,
            after: self.parsed("after")?,
            ..Scan::all()
        }
        .order_by(&self.texts("order-by")?.join(","))
    }

    pub(super) fn watch(&mut self) -> Result<WatchOptions> {
        Ok(WatchOptions {
            changes_only: self.flag("changes-only")?,
            keys_only: self.flag("keys-only")?,
            resume: self.parsed("resume")?,
            ..self.filter()?.into()
        })
    }

    pub(super) fn query(&mut self) -> Result<Query> {
        let (by, aggregates) = (self.texts("by")?.join(","), self.texts("agg")?.join(","));
        let query = Query::new(&by, if aggregates.is_empty() { "count" } else { &aggregates })?;
        Ok(Query {
            filter: self.filter()?,
            unordered: self.flag("unordered")?,
            limit: self.parsed("limit")?,
            memory: self.parsed::<bytesize::ByteSize>("memory")?.map(|size| size.as_u64()),
            ..query.order_by(&self.texts("order-by")?.join(","))?
        })
    }

    /// Refuses a parameter that nothing has used, since a misspelt filter would give too many rows.
    pub(super) fn finish(&self) -> Result<()> {
        let Some((name, _)) = self.unused.first() else { return Ok(()) };
        let (name, known) = (String::from_utf8_lossy(name), self.known.join(", "));
        Err(Error::invalid(format!("there is no parameter {name:?} here; the parameters are: [{known}]")))
    }
}

fn text(name: &str, value: Vec<u8>) -> Result<String> {
    String::from_utf8(value).map_err(|_| Error::invalid(format!("{name} is not UTF-8")))
}
