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
        let needs_escape = |char: char| {
            matches!(char, '\u{2028}' | '\u{2029}') || (char.is_control() && char != '\t')
        };
        for piece in self.0.split_inclusive(needs_escape) {
            let plain = piece.strip_suffix(needs_escape).unwrap_or(piece);
            f.write_str(plain)?;
            for control in piece[plain.len()..].chars() {
                control.escape_default().fmt(f)?;
            }
        }
        Ok(())
    }
}

/// The same as [`OneLine`], but the lines stay.
pub(crate) struct Lines<'a>(pub(crate) &'a str);

impl fmt::Display for Lines<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in self.0.split_inclusive('\n') {
            match line.strip_suffix('\n') {
                Some(line) => writeln!(f, "{}", OneLine(line))?,
                None => OneLine(line).fmt(f)?,
            }
        }
        Ok(())
    }
}

/// Formats no more of `text` than about `len` bytes, however long all of it would be.
pub(crate) fn shortened(text: impl fmt::Display, len: usize) -> String {
    /// Fails the first write that does not fit, which ends the formatting.
    struct Bounded {
        text: String,
        most: usize,
    }
    impl Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let kept = prefix(text, self.most - self.text.len());
            self.text.push_str(kept);
            if kept.len() == text.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut bounded = Bounded { text: String::new(), most: len };
    if write!(bounded, "{text}").is_err() {
        bounded.text.push('…');
    }
    bounded.text
}

#[test]
fn only_control_characters_are_escaped() {
    assert_eq!(OneLine("\x1b[2Jé\t\n\u{9b}").to_string(), "\\u{1b}[2Jé\t\\n\\u{9b}");
    assert_eq!(Lines("a\r\nb").to_string(), "a\\r\nb");
}

#[test]
fn a_character_is_never_split() {
    assert_eq!([0, 1, 2, 3, 9].map(|len| prefix("aé", len)), ["", "a", "a", "aé", "aé"]);
}
