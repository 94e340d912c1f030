//! SQL statements and the sessions that run them.
//!
//! ```
//! let store = keyfold_store::Store::in_memory();
//! store.execute("CREATE TABLE stock (sku text PRIMARY KEY, qty integer NOT NULL DEFAULT 0)", ())?;
//! store.execute("INSERT INTO stock VALUES ($1, $2), ('limes', DEFAULT)", ("figs", 9))?;
//! let low: Vec<String> = store.query_as("SELECT sku FROM stock WHERE qty < 5", ())?;
//! assert_eq!(low, ["limes"]);
//! # Ok::<(), keyfold_table::Error>(())
//! ```
//!
//! A [`Session`] knows only whether its transaction is open or aborted. Its [`SessionBackend`] does the rest: a
//! [`LocalSession`], here or in a server.

mod backend;
mod live_binding;
mod local;
mod result;
mod row_decoder;
mod script;
mod session;
mod statement;
mod status;
mod watch;

pub use backend::{QueryProgress, SessionBackend};
pub use keyfold_sql::ParameterType;
pub use local::{
    CheckReturned, CopiedRows, Description, Inserted, KeyLookup, LocalSession, Missed, RowInsert, Shortcut,
};
pub(crate) use local::{start_view, watch};
pub use result::{AbortHandle, FileNotes, QueryRows, ResultColumn, ResultHead};
pub use row_decoder::decode_row;
pub use script::{ScriptStatement, Verb, from_main_word, split_script};
pub use session::Session;
pub use statement::{Parameters, Statement, parameter_from_text};
pub use status::{TransactionStatus, check_closed};
pub use watch::{DescribedWatch, LiveStatement, WatchHead};
