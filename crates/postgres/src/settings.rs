//! A session's run-time parameters, which SET changes and SHOW reads.

use std::time::Duration;

use crate::error::{PgError, PgResult};

const LONGEST_VALUE: usize = 256;

/// Which values a setting takes.
#[derive(Clone, Copy)]
enum Takes {
    /// keyfold has one behaviour. These spellings of it are accepted too.
    Only(&'static [&'static str]),
    /// Any, since it changes nothing.
    Anything,
    Boolean,
    /// Milliseconds, or a time with a unit.
    Time,
}

const ON: Takes = Takes::Only(&["true"]);
const FIXED: Takes = Takes::Only(&[]);

/// Each name, its default, its values, and whether the client is told of it unasked.
const KNOWN: [(&str, &str, Takes, bool); 21] = [
    ("application_name", "", Takes::Anything, true),
    ("client_encoding", "UTF8", Takes::Only(&["utf-8", "unicode"]), true),
    ("client_min_messages", "notice", Takes::Anything, false),
    ("DateStyle", "ISO, MDY", Takes::Only(&["iso", "iso,mdy", "iso, ymd", "iso, dmy"]), true),
    ("default_transaction_isolation", "repeatable read", FIXED, false),
    ("default_transaction_read_only", "off", Takes::Boolean, true),
    ("extra_float_digits", "1", Takes::Only(&["2", "3"]), false),
    ("in_hot_standby", "off", FIXED, true),
    ("integer_datetimes", "on", ON, true),
    ("IntervalStyle", "postgres", FIXED, true),
    ("is_superuser", "off", FIXED, true),
    ("max_identifier_length", "255", FIXED, false),
    ("max_index_keys", "32", FIXED, false),
    ("search_path", "public", Takes::Only(&["\"public\"", "\"$user\", public", "\"$user\",public"]), false),
    ("server_encoding", "UTF8", FIXED, true),
    ("server_version", "15.0", FIXED, true),
    ("server_version_num", "150000", FIXED, false),
    ("standard_conforming_strings", "on", ON, true),
    ("statement_timeout", "0", Takes::Time, false),
    ("TimeZone", "UTC", Takes::Only(&["etc/utc", "gmt", "z", "+00:00", "0"]), true),
    ("transaction_isolation", "repeatable read", FIXED, false),
];

/// The settings of one session.
#[derive(Clone, Debug)]
pub struct Settings {
    user: String,
    database: String,
    /// By place in `KNOWN`: the value for the transaction, for the session, and from the start.
    values: [[Option<Box<str>>; 3]; KNOWN.len()],
    statement_timeout: Option<Duration>,
    is_read_only: bool,
}

impl Settings {
    /// The defaults, for a client that gave these names. Any are accepted.
    pub fn new(user: &str, database: &str) -> Self {
        let values = [const { [const { None }; 3] }; KNOWN.len()];
        Self {
            user: user.into(),
            database: database.into(),
            values,
            statement_timeout: None,
            is_read_only: false,
        }
    }

    /// The same with the `parameters` of a start-up message.
    pub fn starting_with<'a>(parameters: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> PgResult<Self> {
        let given = |wanted| parameters.clone().find(|(name, _)| *name == wanted).map(|(_, value)| value);
        let user = given("user").unwrap_or("keyfold");
        let mut settings = Self::new(user, given("database").unwrap_or(user));
        let options = given("options").unwrap_or_default().split_whitespace().filter(|word| *word != "-c");
        let options = options.map(|word| {
            let word = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word);
            word.split_once('=').unwrap_or((word, ""))
        });
        let is_setting =
            |name: &str| !matches!(name, "user" | "database" | "options") && !name.starts_with("_pq_.");
        for (name, value) in parameters.clone().filter(|(name, _)| is_setting(name)).chain(options) {
            let place = place_of(name)?;
            match checked(place, value) {
                Ok(value) => settings.values[place][2] = Some(value),
                // Drivers send their machine's zone and encoding unasked. They are told, and use, the ones that hold.
                Err(_) if KNOWN[place].3 && matches!(KNOWN[place].2, Takes::Only(_)) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        settings.refresh();
        Ok(settings)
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
        self.show(name).ok().map(|(_, value)| value)
    }

    /// The same with its name as PostgreSQL spells it, or else an error.
    pub fn show(&self, name: &str) -> PgResult<(&'static str, &str)> {
        place_of(name).map(|place| self.at(place))
    }

    fn at(&self, place: usize) -> (&'static str, &str) {
        (KNOWN[place].0, self.values[place].iter().flatten().next().map_or(KNOWN[place].1, |value| value))
    }

    /// Each name and its value.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        (0..KNOWN.len()).map(|place| self.at(place))
    }

    /// Those of which the client is told, at the start and when they change.
    pub fn reported(&self) -> impl Iterator<Item = (&'static str, &str)> {
        (0..KNOWN.len()).filter(|&place| KNOWN[place].3).map(|place| self.at(place))
    }

    /// How long a statement may take.
    pub fn statement_timeout(&self) -> Option<Duration> {
        self.statement_timeout
    }

    /// Whether the client has asked that its writes be refused.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Sets `name`, or with no `value` resets it. The name `all` resets every setting.
    pub fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> PgResult<()> {
        if (name, value) == ("all", None) {
            self.values.iter_mut().for_each(|levels| levels[..2].fill(None));
        } else {
            let place = place_of(name)?;
            let value = value.map(|value| checked(place, value)).transpose()?;
            self.values[place][0] = None;
            self.values[place][usize::from(!is_local)] = value;
        }
        self.refresh();
        Ok(())
    }

    /// Whether any value was set only for the transaction.
    pub fn has_local_values(&self) -> bool {
        self.values.iter().any(|levels| levels[0].is_some())
    }

    /// Forgets those.
    pub fn end_transaction(&mut self) {
        self.values.iter_mut().for_each(|levels| levels[0] = None);
        self.refresh();
    }

    fn refresh(&mut self) {
        self.statement_timeout =
            self.get("statement_timeout").and_then(time_of).filter(|time| !time.is_zero());
        self.is_read_only = self.get("default_transaction_read_only") == Some("on");
    }
}

fn place_of(name: &str) -> PgResult<usize> {
    let place = KNOWN.iter().position(|known| known.0.eq_ignore_ascii_case(name));
    place.ok_or_else(|| {
        PgError::new("42704", format_args!("there is no setting {name:?}: SHOW ALL lists them"))
    })
}

fn time_of(value: &str) -> Option<Duration> {
    let time = value.parse().map(Duration::from_millis).or_else(|_| humantime::parse_duration(value));
    time.ok().filter(|time| time.as_millis() <= i32::MAX as u128)
}

fn checked(place: usize, value: &str) -> PgResult<Box<str>> {
    let (name, default, takes, _) = KNOWN[place];
    let is_among = |list: &[&str]| list.iter().any(|known| known.eq_ignore_ascii_case(value));
    let wanted = match takes {
        Takes::Only(others) if is_among(others) || is_among(&[default]) => return Ok(default.into()),
        Takes::Only(_) => return Err(PgError::unsupported(format_args!("a {name} other than {default:?}"))),
        Takes::Anything => return Ok(value[..value.floor_char_boundary(LONGEST_VALUE)].into()),
        Takes::Boolean if is_among(&["on", "true", "yes", "1"]) => return Ok("on".into()),
        Takes::Boolean if is_among(&["off", "false", "no", "0"]) => return Ok("off".into()),
        Takes::Boolean => "on or off",
        Takes::Time if value.len() <= LONGEST_VALUE && time_of(value).is_some() => return Ok(value.into()),
        Takes::Time => "milliseconds, or a time such as '5s', of up to 24 days",
    };
    Err(PgError::new("22023", format_args!("{name} takes {wanted}")))
}
