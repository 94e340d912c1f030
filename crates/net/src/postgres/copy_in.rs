//! COPY FROM STDIN. Its rows are inserted in a transaction, a batch at a time, so that all are stored or none.

use keyfold_postgres::{CopyFormat, CopyOptions, CopyReader, ParameterTypes, PgError, SqlKind, SqlType};
use keyfold_runtime::Share;
use keyfold_store::sql::{CopiedRows, LocalSession, Parameters};
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::copy::CopyInResponse;

use super::state::Connection;
use super::wire::{Failure, Outcome, reserve};

const BATCH_LEN: usize = 256 << 10;
const LONGEST_ROW: usize = 128 << 20;

impl Connection {
    /// Says how many rows it has inserted.
    pub(super) async fn copy_in(
        &mut self,
        table: &str,
        columns: &[String],
        options: &CopyOptions,
    ) -> Outcome<u64> {
        let mut columns = columns.to_vec();
        if columns.is_empty() {
            let all =
                self.describe_sql(&format!("SELECT * FROM {table}"), Parameters::new(())?).await?.columns;
            columns.extend(all.iter().map(|(name, _)| format!("\"{}\"", name.replace('"', "\"\""))));
        }
        if columns.is_empty() {
            let message =
                format!("{table} has no declared columns, so COPY must name _key, and then fields or _value");
            return Err(PgError::new("42000", message).into());
        }
        let values = Vec::from_iter((1..=columns.len()).map(|number| format!("${number}")));
        let insert = format!("INSERT INTO {table} ({}) VALUES ({})", columns.join(", "), values.join(", "));
        self.check_read_only(&SqlKind::of(&insert))?;
        self.begin_implicit()?;
        let found =
            self.describe_sql(&insert, ParameterTypes::new(&insert, Vec::new())?.nulls()).await?.parameters;
        let types =
            (1..=columns.len()).map(|number| found.get(&number).map_or(SqlType::Text, |it| it.ty)).collect();
        let (is_binary, width) = (options.format == CopyFormat::Binary, columns.len());
        self.wire.put(CopyInResponse::new(is_binary.into(), width as i16, vec![is_binary.into(); width]))?;

        let (mut reader, mut data) = (CopyReader::new(options.clone(), columns, types), Vec::new());
        let (mut memory, mut count) = (self.session.server.budget().reservation(Share::Requests), 0);
        let batch_len = BATCH_LEN.min(memory.budget().limit(Share::Requests) / 64);
        loop {
            // A row that is longer than a batch is read again only once there is twice as much of it.
            let (wanted, mut is_last) = (batch_len.max(2 * data.len()), false);
            while data.len() < wanted && !is_last {
                match self.receive_unless_given_up(data.len() > batch_len).await? {
                    Ok(Frontend::CopyData(more)) => data.extend_from_slice(&more.data),
                    Ok(Frontend::CopyDone(_)) => is_last = true,
                    Ok(Frontend::CopyFail(cause)) => {
                        return Err(PgError::new(
                            "57014",
                            format_args!("the client gave up the COPY: {}", cause.message),
                        )
                        .into());
                    }
                    // A client may send these before it knows that its statement is a COPY.
                    Ok(Frontend::Flush(_) | Frontend::Sync(_)) => {}
                    Ok(_) => return Err(Failure::Fatal(PgError::protocol("expected the data of the COPY"))),
                    Err((_, refusal)) => return Err(refusal.into()),
                }
                reserve(&mut memory, 2 * data.len(), "a row of the COPY")?;
            }
            let statement = self.statement_of(&insert, Parameters::new(())?);
            let insert_batch = move |_: &_, local: &mut LocalSession, statement| {
                let (mut rest, mut count) = (&data[..], 0);
                while let cells @ [_, ..] = &reader.read(&mut rest, is_last)?[..] {
                    let rows = CopiedRows { types: reader.types(), cells, numbers: reader.numbers() };
                    count += local.insert_copied(&statement, rows)?;
                }
                Ok((rest.to_vec(), reader, count))
            };
            let inserted;
            (data, reader, inserted) = self.work(statement, insert_batch).await?;
            count += inserted;
            if is_last {
                return Ok(count);
            } else if data.len() > LONGEST_ROW {
                return Err(
                    PgError::new("54000", "a row may have at most 128 MiB: is a quote left open?").into()
                );
            }
        }
    }
}
