//! Numbers and users' text as a person reads them.

use std::borrow::Cow;

/// Escapes whatever could steer a terminal, reorder a line or hide from the eye.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unseen) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if is_unseen(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

fn is_unseen(c: char) -> bool {
    let is_format = matches!(
        c,
        '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
    );
    // XML cannot hold the last two.
    is_format || c.is_control() || (c.is_whitespace() && c != ' ') || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// What the JSON report calls a verdict, a state or a code.
pub fn word(variant: impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|word| word.as_str().map(str::to_owned)).unwrap_or_default()
}

pub fn number(n: u64) -> String {
    if n < 1000 { n.to_string() } else { format!("{},{:03}", number(n / 1000), n % 1000) }
}

/// Such as "1 row" and "1,000 rows".
pub fn count(n: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(n), if n == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_invisible_characters_are_escaped_and_other_scripts_are_not() {
        assert_eq!(printable("\x1b[2Ja\r\n\u{202e}\u{a0}订单 é"), r"\u{1b}[2Ja\r\n\u{202e}\u{a0}订单 é");
    }
}
