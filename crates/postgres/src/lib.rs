//! What PostgreSQL's clients expect of keyfold.

mod settings;

pub use settings::Settings;
