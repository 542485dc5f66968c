//! Prometheus's text form.

use std::fmt::{Display, Write};

use siphasher::sip128::SipHasher13;

use super::{Latency, Resolution};

const MAX_LABEL_BYTES: usize = 200;
const CUT: char = '…';

type Labels<'a> = &'a [(&'a str, &'a str)];

/// Samples belong to the family that was begun last.
#[derive(Default)]
pub struct Exposition {
    text: String,
    family: &'static str,
}

impl Exposition {
    pub fn counter(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin(name, "counter", help)
    }

    pub fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin(name, "gauge", help)
    }

    pub fn histogram(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin(name, "histogram", help)
    }

    fn begin(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self
    }

    pub fn value(&mut self, value: impl Display) {
        self.sample(&[], value);
    }

    pub fn sample(&mut self, labels: Labels, value: impl Display) {
        self.line("", labels, value);
    }

    /// One sample for each value of one label.
    pub fn by<V: Display>(&mut self, label: &str, samples: impl IntoIterator<Item = (impl AsRef<str>, V)>) {
        samples.into_iter().for_each(|(name, value)| self.sample(&[(label, name.as_ref())], value));
    }

    pub fn latency(&mut self, labels: Labels, latency: &Latency, resolution: Resolution) {
        let buckets = latency.buckets(resolution).map(|(bound, count)| (bound.to_string(), count));
        for (bound, count) in buckets.chain([("+Inf".into(), latency.count())]) {
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), count);
        }
        self.line("_sum", labels, latency.total().as_secs_f64());
        self.line("_count", labels, latency.count());
    }

    fn line(&mut self, suffix: &str, labels: Labels, value: impl Display) {
        let text = &mut self.text;
        text.extend([self.family, suffix]);
        for (index, (name, label)) in labels.iter().enumerate() {
            text.extend([if index == 0 { "{" } else { "," }, name, "=\""]);
            for character in label.chars() {
                match character {
                    '\n' => text.push_str("\\n"),
                    '"' | '\\' => text.extend(['\\', character]),
                    _ => text.push(character),
                }
            }
            text.push_str(if index + 1 == labels.len() { "\"}" } else { "\"" });
        }
        let _ = writeln!(text, " {value}");
    }

    pub fn finish(self) -> String {
        self.text
    }
}

/// A client's name for something, cut where it gets too long or has a control character. A hash of the whole then keeps
/// it apart from all others.
pub fn short_label(name: &str) -> String {
    let ends = |&(at, character): &(usize, char)| at >= MAX_LABEL_BYTES || character.is_control() || character == CUT;
    match name.char_indices().find(ends) {
        Some((at, _)) => format!("{}{CUT}{:032x}", &name[..at], SipHasher13::new().hash(name.as_bytes()).as_u128()),
        None => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_sample() {
        let mut out = Exposition::default();
        out.gauge("g", "Help.").sample(&[("a", "\\\"} 1\nup 0"), ("b", "é")], 2);
        assert_eq!(out.finish().lines().last(), Some(r#"g{a="\\\"} 1\nup 0",b="é"} 2"#));
    }

    #[test]
    fn names_that_are_cut_stay_apart() {
        let long = "€".repeat(5000);
        let names = [long.clone(), long.clone() + "x", short_label(&long), "a\x1b".into(), "a\0".into(), "a".into()];
        let labels: std::collections::BTreeSet<_> = names.iter().map(|name| short_label(name)).collect();
        assert_eq!(labels.len(), names.len());
        assert!(labels.iter().all(|label| label.len() < 255 && !label.contains(char::is_control)));
    }
}
