//! What PostgreSQL's clients expect of keyfold.

mod catalog;
mod settings;

pub use catalog::{CatalogQuery, may_read_catalog, translate, translate_with};
pub use settings::Settings;
