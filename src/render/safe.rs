//! Text that a terminal will show and never obey.

use std::borrow::Cow;

/// Replaces control characters, and those that reorder text, with visible stand-ins. Line feeds
/// and tabs stay. Each character is judged alone, so a stream may be cut anywhere.
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if !is_active(c) => shown.push(c),
            // Unicode's Control Pictures: ␛ and its kin.
            '\0'..' ' => shown.extend(char::from_u32(0x2400 + c as u32)),
            _ => shown += &format!("<U+{:04X}>", c as u32),
        }
    }
    Cow::Owned(shown)
}

fn is_active(c: char) -> bool {
    let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || c.is_control() && !matches!(c, '\n' | '\t')
}
