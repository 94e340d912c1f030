//! Splits SQL roughly, with no memory. The parser's own tokens take a hundred bytes each.

/// Words, quoted text and single marks, each with its offset. What is never closed is one token, up to the end.
#[derive(Debug)]
pub struct Tokens<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Tokens<'a> {
    /// Those of `text`.
    pub fn of(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// The text after the last that was given.
    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = (usize, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let rest = self.text[self.at..].trim_start();
            let (start, bytes) = (self.text.len() - rest.len(), rest.as_bytes());
            let (len, is_comment) = match bytes {
                [] => return None,
                [b'-', b'-', ..] => (Some(rest.find(['\n', '\r']).unwrap_or(rest.len())), true),
                [b'/', b'*', ..] => (comment_len(bytes), true),
                [b'\'' | b'"', ..] => (quoted_len(bytes, false), false),
                [b'e' | b'E', b'\'', ..] => (quoted_len(&bytes[1..], true).map(|len| len + 1), false),
                [b'$', ..] => (dollar_quoted_len(rest), false),
                [first, ..] if is_in_word(*first) => {
                    (bytes.iter().position(|&byte| !is_in_word(byte) && byte != b'$'), false)
                }
                _ => (Some(1), false),
            };
            self.at = start + len.unwrap_or(rest.len());
            if !is_comment || len.is_none() {
                return Some((start, &self.text[start..self.at]));
            }
        }
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn quoted_len(text: &[u8], has_escapes: bool) -> Option<usize> {
    let (quote, mut at) = (text[0], 1);
    loop {
        at += memchr::memchr2(quote, if has_escapes { b'\\' } else { quote }, text.get(at..)?)?;
        if text[at] == quote && text.get(at + 1) != Some(&quote) {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// Comments nest.
fn comment_len(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1_usize, 2);
    while depth > 0 {
        (depth, at) = match text.get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}

/// The length of `$tag$…$tag$`, or of a parameter such as `$1`.
fn dollar_quoted_len(text: &str) -> Option<usize> {
    let name_end = 1 + text.bytes().skip(1).take_while(|&byte| is_in_word(byte)).count();
    if text.as_bytes().get(name_end) != Some(&b'$') {
        return Some(name_end);
    }
    let (tag, rest) = text.split_at(name_end + 1);
    Some(rest.find(tag)? + 2 * tag.len())
}
