//! The format within an nginx `log_format` directive, which may come in pieces and with comments.

use regex::Regex;

/// A comment, the directive's end, or a word in single, double or no quotes.
const TOKEN: &str = r#"(?s)#[^\n]*|;|'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^[:space:];]+)"#;

/// The pieces may also be given without the directive's first words.
pub fn format_of(directive: &str) -> String {
    let tokens = Regex::new(TOKEN).expect("a valid pattern");
    let tokens = (tokens.captures_iter(directive)).take_while(|token| &token[0] != ";");
    let words = tokens.filter_map(|token| token.iter().skip(1).flatten().next());
    let mut words = words.map(|word| word.as_str()).peekable();
    if words.next_if_eq(&"log_format").is_some() {
        words.next_if(|name| !name.contains('$'));
        words.next_if(|option| option.starts_with("escape="));
    }
    words.collect::<String>().replace(r"\'", "'")
}
