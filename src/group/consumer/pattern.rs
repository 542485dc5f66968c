//! Subscriptions by regular expression. Only the text and its matches are kept, never the compiled form.

use std::collections::{BTreeMap, HashSet};

use regex::bytes::{Regex, RegexBuilder};
use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

use crate::coordinator::Name;
use crate::group::env::{Topics, Viewer};

const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_AUTOMATON_BYTES: usize = 4 << 20;
/// A letter costs at most a step for each place in a pattern, so a short one needs no further check. Many that
/// people write, such as `.*a.*|.*b.*|...`, have a huge automaton of which real names reach little.
const FEW_PLACES: usize = 512;
/// Steps of building the automaton, each of a few nanoseconds.
const MAX_WORK: usize = 4 << 20;

/// Says why a pattern cannot be used.
pub fn check(pattern: &str) -> Result<(), String> {
    compile(pattern).map_err(|error| error.to_string())?;
    explore(&anchored(&expand_quotes(pattern))).ok_or_else(|| {
        "it is too complex; shorten it, use fewer wildcards and counted repetitions, or name the topics".into()
    })
}

/// Builds every state that a topic's name can lead to; `None` if that is too much. A long pattern that passes costs
/// one step for each letter of a name. Any other could cost thousands, for every topic, while the shard waits.
fn explore(pattern: &str) -> Option<()> {
    /// What a state takes beyond its transitions and the places in the pattern that it stands for.
    const BOOKKEEPING_BYTES: usize = 48;
    let dfa = DFA::builder()
        .configure(DFA::config().cache_capacity(MAX_AUTOMATON_BYTES).minimum_cache_clear_count(Some(0)))
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .thompson(thompson::Config::new().utf8(false))
        .build(pattern)
        .ok()?;
    if dfa.get_nfa().states().len() <= FEW_PLACES {
        return Some(());
    }
    let classes = dfa.byte_classes();
    let legal = (0..=u8::MAX).filter(|letter| letter.is_ascii_alphanumeric() || b"._-".contains(letter));
    let letters: BTreeMap<u8, u8> = legal.map(|letter| (classes.get(letter), letter)).collect();
    let fixed_bytes = BOOKKEEPING_BYTES + (size_of::<u32>() << classes.stride2());
    let mut cache = dfa.create_cache();
    let start = dfa.start_state_forward(&mut cache, &Input::new("").anchored(Anchored::Yes)).ok()?;
    let (mut seen, mut pending, mut work_left) = (HashSet::from([start]), vec![start], MAX_WORK);
    while let Some(state) = pending.pop() {
        for &letter in letters.values() {
            let before = cache.memory_usage();
            let next = dfa.next_state(&mut cache, state, letter).ok()?;
            let places = cache.memory_usage().saturating_sub(before + fixed_bytes);
            work_left = work_left.checked_sub(places * letters.len())?;
            pending.extend(seen.insert(next).then_some(next));
        }
    }
    Some(())
}

/// As in Kafka, a pattern must match the whole name.
fn anchored(pattern: &str) -> String {
    format!("^(?:{pattern})$")
}

pub fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    // Topic names are ASCII, and so are RE2's `\w` and `\d`.
    let build = |text: &str| {
        let mut builder = RegexBuilder::new(text);
        // With room to spare, so that matching never has to discard states and build them again.
        builder.unicode(false).size_limit(MAX_COMPILED_BYTES).dfa_size_limit(2 * MAX_AUTOMATON_BYTES).build()
    };
    let pattern = expand_quotes(pattern);
    // Alone first, or `a)(b` would pass by pairing with the parentheses around it.
    build(&pattern)?;
    build(&anchored(&pattern))
}

pub fn matching(pattern: &str, topics: &dyn Topics, viewer: Option<&Viewer>) -> Vec<Name> {
    let Ok(regex) = compile(pattern) else { return Vec::new() };
    let is_shown = |name| viewer.is_none_or(|viewer| topics.is_shown_to(viewer, name));
    topics.names().filter(|name| regex.is_match(name.as_bytes()) && is_shown(name)).map(Name::new).collect()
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
    use super::{check, compile};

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
            assert!(check(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn patterns_that_would_be_slow_to_match_are_refused() {
        for pattern in ["(?:[ab]?){5000}a[ab]{100}x", ".*a.{600}x"] {
            assert!(check(pattern).unwrap_err().contains("too complex"), "{pattern}");
        }
        let listed: Vec<_> = (0..500).map(|number| format!("orders-{}-events", number * 7919)).collect();
        let around: Vec<_> = (0..20).map(|number| format!(r".*\.team{number}\..*")).collect();
        for pattern in
            [".*", r"(?i)\w+\.\d{1,9}\b.*", ".*-[0-9a-f]{32}", ".{1,249}", &listed.join("|"), &around.join("|")]
        {
            assert_eq!(check(pattern), Ok(()), "{pattern}");
        }
    }
}
