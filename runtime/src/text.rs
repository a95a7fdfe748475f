//! Cuts text to a length in bytes, and keeps it on one line.

use std::fmt::{self, Write};

/// The longest start of `text` that has at most `len` bytes and ends with a whole character.
pub(crate) fn prefix(text: &str, len: usize) -> &str {
    (0..=len.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// Displays its text with escapes in place of control characters, which could break a line or give
/// orders to a terminal. Tabs stay.
pub(crate) struct OneLine<'a>(pub(crate) &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|it| match it {
            '\u{2028}' | '\u{2029}' => write!(f, "{}", it.escape_default()),
            _ if it.is_control() && it != '\t' => write!(f, "{}", it.escape_default()),
            _ => f.write_char(it),
        })
    }
}

/// The same as [`OneLine`], but the lines stay.
pub(crate) struct Lines<'a>(pub(crate) &'a str);

impl fmt::Display for Lines<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.split_inclusive('\n').try_for_each(|line| match line.strip_suffix('\n') {
            Some(line) => writeln!(f, "{}", OneLine(line)),
            None => OneLine(line).fmt(f),
        })
    }
}

#[test]
fn a_character_is_never_split() {
    assert_eq!([0, 1, 2, 3, 9].map(|len| prefix("aé", len)), ["", "a", "a", "aé", "aé"]);
}
