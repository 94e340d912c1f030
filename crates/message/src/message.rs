//! Text that remembers where it names a setting.

use std::fmt;
use std::ops::{Deref, Range};

use crate::Setting;

/// Text for people, which may name settings. As a `str`, and through `Display`, it has their Rust names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    text: String,
    /// Each setting, and where its Rust name is in `text`.
    settings: Vec<(Range<usize>, Setting)>,
}

impl Message {
    /// Adds text, a setting or another message at the end.
    pub fn push(&mut self, more: impl Into<Self>) {
        let (Self { text, settings }, start) = (more.into(), self.text.len());
        self.text.push_str(&text);
        self.settings
            .extend(settings.into_iter().map(|(at, named)| (start + at.start..start + at.end, named)));
    }

    /// The settings that it names, in order.
    pub fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.settings.iter().map(|(_, setting)| setting)
    }

    /// The text, with each setting called what `name` calls it.
    pub fn spelled(&self, name: impl Fn(&Setting) -> String) -> String {
        let (mut spelled, mut copied) = (String::new(), 0);
        for (at, setting) in &self.settings {
            spelled.push_str(&self.text[copied..at.start]);
            spelled.push_str(&name(setting));
            copied = at.end;
        }
        spelled + &self.text[copied..]
    }
}

/// Joins its arguments into a [`Message`].
///
/// A string literal is a format string that captures its variables. Any other argument is a [`Setting`], a
/// `Message` or a string. Pass a message as an argument, since a format string would keep only its text.
#[macro_export]
macro_rules! message {
    (@push $message:ident) => {};
    (@push $message:ident $text:literal $(, $($rest:tt)*)?) => {
        $message.push(::std::format!($text));
        $crate::message!(@push $message $($($rest)*)?);
    };
    (@push $message:ident $part:expr $(, $($rest:tt)*)?) => {
        $message.push($part);
        $crate::message!(@push $message $($($rest)*)?);
    };
    ($($parts:tt)+) => {{
        let mut message = $crate::Message::default();
        $crate::message!(@push message $($parts)+);
        message
    }};
}

impl From<Setting> for Message {
    fn from(setting: Setting) -> Self {
        let text = setting.to_string();
        Self { settings: vec![(0..text.len(), setting)], text }
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self { text, settings: Vec::new() }
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&Self> for Message {
    fn from(message: &Self) -> Self {
        message.clone()
    }
}

impl Deref for Message {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl PartialEq<&str> for Message {
    fn eq(&self, text: &&str) -> bool {
        self.text == *text
    }
}

impl fmt::Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use crate::Setting;

    #[test]
    fn only_settings_are_respelled_however_messages_are_nested() {
        let cell = Setting::Nulls.to_string();
        let inner = message!("é has {cell}; use ", Setting::Nulls);
        let outer = message!(Setting::Retype, ": ", &inner, " or ", Setting::NoQuotes, ".");
        assert_eq!(
            outer.spelled(|setting| format!("{setting:?}")),
            "Retype: é has `ReadOptions::nulls`; use Nulls or NoQuotes."
        );
        assert_eq!(outer.spelled(Setting::to_string), *outer);
    }
}
