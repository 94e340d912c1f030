//! The text of an error or a note, with the settings that it mentions kept as values.
//!
//! A Rust program is told the Rust option. A front end, such as the command line, gives each [`Setting`] its own
//! name, and never has to search text that may quote a user's data.
//!
//! ```
//! use keyfold_message::{Setting, message};
//!
//! let line = 7;
//! let message = message!("line {line} is bad; use ", Setting::SkipBadRows);
//! assert_eq!(message.to_string(), "line 7 is bad; use `ReadOptions::skip_bad_rows`");
//! assert_eq!(message.spelled(|_| "Skip".into()), "line 7 is bad; use Skip");
//! ```
//!
//! This crate must not know what any front end calls a setting.

mod message;
mod setting;

pub use message::Message;
pub use setting::Setting;
