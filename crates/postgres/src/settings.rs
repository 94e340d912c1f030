//! A session's run-time parameters, which SET changes and SHOW reads.

/// The settings of one session.
#[derive(Clone, Debug)]
pub struct Settings {
    user: String,
    database: String,
}

impl Settings {
    /// The defaults, for a client that gave these names. Any are accepted.
    pub fn new(user: &str, database: &str) -> Self {
        Self { user: user.into(), database: database.into() }
    }

    /// The name that the client gave as its user's.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The name that the client gave as the database's.
    pub fn database(&self) -> &str {
        &self.database
    }

    /// The value of the setting `name`, in any letter case.
    pub fn get(&self, name: &str) -> Option<&str> {
        match &*name.to_ascii_lowercase() {
            "server_version" => Some("15.0"),
            "server_version_num" => Some("150000"),
            _ => None,
        }
    }
}
