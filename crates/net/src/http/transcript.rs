//! The reply to a `POST /sql`. It is held whole, since its status must say whether the commit happened.

use bytes::Bytes;
use keyfold_runtime::Budget;
use keyfold_store::QueryRows;
use keyfold_table::{Error, Result};
use serde_json::Value;

use crate::protocol::PART_LEN;
use crate::server::part::Part;

const LONGEST_REPLY: usize = 64 << 20;

/// `{"committed":true,"results":[{"changed":…,"notes":[…],"columns":[…],"rows":[…]},…]}`
pub(super) struct Transcript {
    part: Part,
    /// Where the rows of the last result start.
    rows_at: usize,
}

impl Transcript {
    pub(super) fn new(budget: &Budget) -> Self {
        let mut part = Part::patient(budget);
        part.tail().extend_from_slice(br#"{"committed":true,"results":["#);
        Self { part, rows_at: 0 }
    }

    /// Reads all of a statement's `result`.
    pub(super) fn add(&mut self, mut result: QueryRows) -> Result<()> {
        let names = Value::from_iter(result.columns().iter().map(|column| &*column.name));
        let fields = [
            result.changed().map(|changed| format!(r#""changed":{changed},"#)),
            (!result.notes().is_empty()).then(|| format!(r#""notes":{},"#, Value::from(result.notes()))),
            Some(format!(r#""columns":{names},"#)),
        ];
        self.append(format!("{{{}", String::from_iter(fields.into_iter().flatten())).as_bytes())?;
        self.rows_at = self.part.tail().len();
        self.append(br#""rows":["#)?;
        while let Some(row) = result.next_row()? {
            self.append(row)?;
            self.append(b",")?;
        }
        self.close(b"]},");
        Ok(())
    }

    /// Puts `error` in place of the rows that [`add`](Self::add) failed to read.
    pub(super) fn explain_missing_rows(&mut self, error: &Error) {
        self.part.tail().truncate(self.rows_at);
        self.part.tail().extend(format!(r#""error":{}}}"#, Value::from(error.to_string())).bytes());
    }

    pub(super) fn committed(mut self) -> Bytes {
        self.close(b"]}\n");
        self.part.finish()
    }

    /// Ends a list whose members each have a comma after them.
    fn close(&mut self, end: &[u8]) {
        self.part.tail().pop_if(|last| *last == b',');
        self.part.tail().extend_from_slice(end);
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let (len, capacity) = (self.part.tail().len() + bytes.len(), self.part.tail().capacity());
        // What comes before the first rows is never refused, since a write may be stored by then.
        if len > PART_LEN && self.rows_at > 0 {
            let advice = ". Read a large result with GET /sql, which streams it";
            if len > LONGEST_REPLY {
                let message = format!("the reply is longer than the limit of {LONGEST_REPLY} bytes");
                // As a `Limit` it would get 429, which clients retry.
                return Err(Error::invalid(message).followed_by(advice));
            }
            if len > capacity {
                self.part
                    .room_for(bytes.len() + PART_LEN.max(len / 4))
                    .map_err(|full| full.followed_by(advice))?;
            }
        }
        self.part.tail().extend_from_slice(bytes);
        Ok(())
    }
}
