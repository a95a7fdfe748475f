//! Cuts text to a length in bytes.

/// The longest start of `text` that has at most `len` bytes and ends with a whole character.
pub(crate) fn prefix(text: &str, len: usize) -> &str {
    (0..=len.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

#[test]
fn a_character_is_never_split() {
    assert_eq!([0, 1, 2, 3, 9].map(|len| prefix("aé", len)), ["", "a", "a", "aé", "aé"]);
}
