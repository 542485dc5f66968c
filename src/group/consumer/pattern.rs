//! Subscriptions by regular expression. Only the text and its matches are kept, never the compiled form.

use regex::bytes::{Regex, RegexBuilder};

use crate::group::env::Topics;
use crate::group::name::Name;

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// As in Kafka, a pattern must match the whole name.
pub fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    // Topic names are ASCII, and so are RE2's `\w` and `\d`.
    let build = |text: &str| {
        RegexBuilder::new(text).unicode(false).size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_COMPILED_BYTES).build()
    };
    let pattern = expand_quotes(pattern);
    // Alone first, or `a)(b` would pass by pairing with the parentheses below.
    build(&pattern)?;
    build(&format!("^(?:{pattern})$"))
}

pub fn matching(pattern: &str, topics: &dyn Topics) -> Vec<Name> {
    let Ok(regex) = compile(pattern) else { return Vec::new() };
    topics.names().filter(|name| regex.is_match(name.as_bytes())).map(Name::new).collect()
}

/// Rewrites `\Q...\E`, which Java's `Pattern.quote` emits and the `regex` crate lacks.
fn expand_quotes(pattern: &str) -> String {
    let (mut expanded, mut rest) = (String::new(), pattern);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        expanded.push_str(plain);
        let mut after = escaped.chars();
        match after.next() {
            Some('Q') => {
                let (literal, tail) = after.as_str().split_once("\\E").unwrap_or((after.as_str(), ""));
                expanded.push_str(&regex::escape(literal));
                rest = tail;
            }
            other => {
                expanded.push('\\');
                expanded.extend(other);
                rest = after.as_str();
            }
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::compile;

    fn matches(pattern: &str, name: &str) -> bool {
        compile(pattern).unwrap().is_match(name.as_bytes())
    }

    #[test]
    fn a_pattern_must_match_the_whole_name() {
        assert!(matches("orders|orders-.*", "orders-eu"));
        assert!(matches(r"(^ORDERS-\d+)|(?i)Audit", "audit"));
        assert!(!matches("orders", "orders-eu"));
        assert!(!matches("a|b", "ab"));
    }

    #[test]
    fn quoted_text_is_literal() {
        assert!(matches(r"\Qa.b\E\..*", "a.b.c"));
        assert!(!matches(r"\Qa.b\E", "axb"));
        assert!(!matches(r"\\Q.", "."));
    }

    #[test]
    fn broken_and_huge_patterns_are_refused() {
        for pattern in ["[", "a)(b", "a\\", "((a{1000}){1000}){1000}"] {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
    }
}
