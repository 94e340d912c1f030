//! Users' text, made fit for a message.

/// A user's text for a message: quoted, escaped, and cut if it is long.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 60;
    let text = text.as_ref();
    let start = String::from_utf8_lossy(&text[..text.len().min(4 * LONGEST + 4)]);
    let shown: String = start.chars().take(LONGEST).collect();
    format!("{shown:?}{}", if shown.len() < start.len() { "..." } else { "" })
}

/// Names for a message.
pub fn listed(names: &[impl AsRef<str>]) -> String {
    const MOST: usize = 60;
    let shown = names.iter().take(MOST).map(|name| quoted(name.as_ref())).collect::<Vec<_>>().join(", ");
    match names.len() {
        0 => "none".to_owned(),
        1..=MOST => shown,
        all => format!("{shown} and {} more", all - MOST),
    }
}
