//! Live queries, as their callers see them.

use keyfold_rows::members;
use keyfold_table::{Result, Subscription};
use keyfold_view::OrderTerm;
use keyfold_wire::{DecodeError, Reader};
use serde::Serialize;

use super::live_binding::LiveBinding;
use super::result::ResultColumn;
use super::script::parsed_len;
use super::statement::Parameters;
use crate::codec::{Decode, Encode};

/// A query to keep current.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveStatement {
    pub(super) text: String,
    pub(super) parameters: Parameters,
    pub(super) shows_order: bool,
    /// That of its first answer, if it is being asked for again.
    pub(super) binding: Option<LiveBinding>,
}

impl LiveStatement {
    /// The arguments of [`Store::watch`](crate::Store::watch).
    pub fn new(sql: &str, params: impl Serialize) -> Result<Self> {
        Ok(Self::with(sql, Parameters::new(params)?))
    }

    /// The same for parameters that have been made.
    pub fn with(sql: &str, parameters: Parameters) -> Self {
        Self { text: sql.into(), parameters, shows_order: false, binding: None }
    }

    /// Has it keep, whenever it is asked for again, the meaning that it had when it was answered with `head`.
    pub fn keep_meaning(&mut self, head: WatchHead) {
        self.binding = Some(head.binding);
    }

    /// Its query.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The bytes of its text and parameters.
    pub fn written_len(&self) -> usize {
        self.text.len() + self.parameters.written_len()
    }

    /// See [`Statement::parsed_len`](super::Statement::parsed_len).
    pub fn parsed_len(&self) -> usize {
        parsed_len(&self.text) + self.parameters.parsed_len()
    }
}

/// A subscription to a live query, and what its rows are.
#[derive(Debug)]
pub struct DescribedWatch {
    /// What its rows are.
    pub head: WatchHead,
    /// What [`Store::watch`](crate::Store::watch) gives.
    pub events: Subscription,
}

/// What the rows of a live query are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WatchHead {
    /// Its columns.
    pub columns: Vec<ResultColumn>,
    /// The tables that it reads, itself or through views.
    pub tables: Vec<String>,
    /// By the places of a row's fields.
    pub(super) order: Vec<OrderTerm>,
    pub(super) binding: LiveBinding,
    /// Whether the store folds only some partitions of each table.
    pub(crate) is_partial: bool,
}

impl WatchHead {
    /// Bytes that sort as `row` does in the query's order, as far as its fields tell that. Events come in no such order.
    pub fn sort_key(&self, row: &[u8]) -> Vec<u8> {
        let fields = Vec::from_iter(members(row).into_iter().flatten().map(|(_, field)| field.value()));
        let known = self.order.iter().take_while(|term| term.column < fields.len()).count();
        let mut key = Vec::new();
        keyfold_dataflow::put_sort_key(&mut key, &self.order[..known], &fields);
        key
    }
}

impl Encode for LiveStatement {
    fn put(&self, out: &mut Vec<u8>) {
        self.shows_order.put(out);
        self.text.put(out);
        self.parameters.json.put(out);
        self.binding.put(out);
    }
}

impl Decode for LiveStatement {
    fn take(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (shows_order, text) = (Decode::take(reader)?, Decode::take(reader)?);
        Ok(Self {
            shows_order,
            text,
            parameters: Parameters::of_json(Decode::take(reader)?),
            binding: Decode::take(reader)?,
        })
    }
}

/// Like whatever opens a stream, it starts with notes. It has none yet.
impl Encode for WatchHead {
    fn put(&self, out: &mut Vec<u8>) {
        Vec::<String>::new().put(out);
        self.columns.put(out);
        self.tables.put(out);
        self.order.put(out);
        self.binding.put(out);
        self.is_partial.put(out);
    }
}

impl Decode for WatchHead {
    fn take(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Vec::<String>::take(reader)?;
        Ok(Self {
            columns: Decode::take(reader)?,
            tables: Decode::take(reader)?,
            order: Decode::take(reader)?,
            binding: Decode::take(reader)?,
            is_partial: Decode::take(reader)?,
        })
    }
}
