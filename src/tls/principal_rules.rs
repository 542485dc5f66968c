//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.

use std::sync::LazyLock;

use regex::{Captures, Regex};

static RULE: LazyLock<Regex> = LazyLock::new(|| {
    let part = r"((?:\\.|[^\\/])*)";
    Regex::new(&format!(r"^\s*(?:DEFAULT|RULE:{part}/{part}/([LU]?))\s*(?:,\s*|$)")).expect("a valid pattern")
});
/// In Java's replacements: an escaped character, or a group by number or name.
static SPECIAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\\(.)|\$([0-9])|\$\{(\w+)\}").expect("a valid pattern"));

#[derive(Clone)]
enum Rule {
    Default,
    Replace { pattern: Regex, replacement: String, fold_case: fn(&str) -> String },
}

#[derive(Clone)]
pub struct PrincipalRules(Vec<Rule>);

impl Default for PrincipalRules {
    fn default() -> Self {
        Self(vec![Rule::Default])
    }
}

impl PrincipalRules {
    pub fn parse(mut text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        while !text.is_empty() {
            let found = RULE.captures(text);
            let found =
                found.ok_or_else(|| format!("expected DEFAULT or RULE:PATTERN/REPLACEMENT/[L|U] at {text:?}"))?;
            text = &text[found[0].len()..];
            let Some(pattern) = found.get(1).map(|pattern| pattern.as_str()) else {
                rules.push(Rule::Default);
                continue;
            };
            // Alone first, since a stray bracket could pair up with ours.
            let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
            let pattern = whole
                .map_err(|error| format!("in {pattern:?}, {}", error.to_string().lines().last().unwrap_or_default()))?;
            let fold_case = match &found[3] {
                "L" => str::to_lowercase,
                "U" => str::to_uppercase,
                _ => str::to_owned,
            };
            rules.push(Rule::Replace { pattern, replacement: found[2].into(), fold_case });
        }
        Ok(Self(rules))
    }

    /// By the first rule that matches the whole subject.
    pub fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.to_owned()),
            Rule::Replace { pattern, replacement, fold_case } => {
                Some(fold_case(&expand(replacement, &pattern.captures(subject)?)))
            }
        })
    }
}

/// As in Kafka, a number beyond the pattern's groups stands for itself.
fn expand(replacement: &str, groups: &Captures<'_>) -> String {
    let meaning = |special: &Captures<'_>| {
        let number = special.get(2).and_then(|digit| digit.as_str().parse::<usize>().ok());
        let found = match (number, special.get(3)) {
            (Some(number), _) if number >= groups.len() => special.get(0),
            (Some(number), _) => groups.get(number),
            (None, Some(name)) => groups.name(name.as_str()),
            (None, None) => special.get(1),
        };
        found.map_or("", |found| found.as_str()).to_owned()
    };
    SPECIAL.replace_all(replacement, meaning).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_all_of_the_subject_names_the_user() {
        let text = r"RULE:^CN=(.*?),OU=Services$/$1_svc/, RULE:CN=(\w+),O=a\/b/$1@$2\/x/U,RULE:CN=(?<n>\w+)/${n}/L";
        let rules = PrincipalRules::parse(text).unwrap();
        assert_eq!(rules.apply("CN=Mail,OU=Services").as_deref(), Some("Mail_svc"));
        assert_eq!(rules.apply("CN=bob,O=a/b").as_deref(), Some("BOB@$2/X"));
        assert_eq!(rules.apply("CN=Eve").as_deref(), Some("eve"));
        assert_eq!(rules.apply("CN=Eve,O=Else"), None);
        let with_default = PrincipalRules::parse(&format!("{text},DEFAULT")).unwrap();
        assert_eq!(with_default.apply("CN=Eve,O=Else").as_deref(), Some("CN=Eve,O=Else"));
    }

    #[test]
    fn malformed_rules_are_refused() {
        for text in ["default", "RULE:a/b", "RULE:a/b/X", "RULE:(/b/", "RULE:a)|(b/c/", "RULE:(?=a)/b/", "DEFAULT,,"] {
            assert!(PrincipalRules::parse(text).is_err(), "{text}");
        }
    }
}
