//! One row of the settings table, and the check of a value against it.

use std::fmt;

/// The protocol's strings hold no more, so a longer value could be stored but never described.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;
/// `sched_setaffinity` takes a mask of this many CPUs.
const MAX_CPUS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub meaning: &'static str,
    pub status: Status,
    /// Whether it can change while the broker runs.
    pub dynamic: bool,
    /// For a topic setting, the broker settings that give its default, strongest first.
    pub synonyms: &'static [Synonym],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Honoured,
    /// It tunes machinery that Corelane does not have.
    Meaningless,
    /// It belongs to a feature that this version lacks.
    MissingFeature,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Synonym {
    pub name: &'static str,
    pub unit: Unit,
    /// `None` takes the same values as the topic setting.
    pub kind: Option<Kind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Same,
    Minutes,
    Hours,
}

impl Unit {
    /// How many of the topic setting's units make one of these.
    pub fn scale(self) -> i64 {
        match self {
            Self::Same => 1,
            Self::Minutes => 60_000,
            Self::Hours => 3_600_000,
        }
    }
}

/// A type, with the values that it allows. Ranges include both ends.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Bool,
    Short(i16, i16),
    Int(i32, i32),
    Long(i64, i64),
    Double(f64, f64),
    GzipLevel,
    Text,
    OneOf(&'static [&'static str]),
    List,
    ListOf(&'static [&'static str]),
    /// `*`, or a list of `PARTITION:BROKER`.
    Replicas,
    Cpus,
}

impl Setting {
    pub const fn new(name: &'static str, kind: Kind, default: &'static str, meaning: &'static str) -> Self {
        Self { default: Some(default), ..Self::optional(name, kind, meaning) }
    }

    pub const fn optional(name: &'static str, kind: Kind, meaning: &'static str) -> Self {
        Self { name, kind, default: None, meaning, status: Status::Honoured, dynamic: false, synonyms: &[] }
    }

    /// The canonical form of `value`, or a message that names the setting, the value and what is allowed.
    pub fn check(&self, value: &str) -> Result<String, String> {
        if value.len() > MAX_VALUE_BYTES {
            return Err(invalid(self.name, value, format_args!("expected at most {MAX_VALUE_BYTES} bytes")));
        }
        self.kind
            .canonical(value.trim())
            .ok_or_else(|| invalid(self.name, value, format_args!("expected {}", self.kind)))
    }
}

impl Kind {
    pub fn is_list(self) -> bool {
        matches!(self, Self::List | Self::ListOf(_) | Self::Replicas)
    }

    fn canonical(self, value: &str) -> Option<String> {
        let whole = |min: i64, max: i64| value.parse::<i64>().ok().filter(|n| (min..=max).contains(n));
        let list = |allowed: &dyn Fn(&str) -> bool| {
            items(value).all(allowed).then(|| items(value).collect::<Vec<_>>().join(","))
        };
        match self {
            Self::Bool => ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(value)).map(Into::into),
            Self::Short(min, max) => whole(min.into(), max.into()).map(|n| n.to_string()),
            Self::Int(min, max) => whole(min.into(), max.into()).map(|n| n.to_string()),
            Self::Long(min, max) => whole(min, max).map(|n| n.to_string()),
            Self::GzipLevel => whole(-1, 9).filter(|&n| n != 0).map(|n| n.to_string()),
            Self::Double(min, max) => {
                let number = value.parse::<f64>().ok().filter(|n| (min..=max).contains(n))?;
                Some(format!("{number:?}").to_uppercase())
            }
            Self::Text => Some(value.into()),
            Self::OneOf(words) => words.contains(&value).then(|| value.into()),
            Self::List => list(&|_| true),
            Self::ListOf(words) => list(&|item| words.contains(&item)),
            Self::Replicas if value == "*" => Some(value.into()),
            Self::Replicas => list(&|item| {
                item.split_once(':').is_some_and(|(a, b)| a.parse::<u32>().is_ok() && b.parse::<u32>().is_ok())
            }),
            Self::Cpus => cpus(value).map(|_| value.into()),
        }
    }
}

/// The values allowed, in words that follow "expected".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool => f.write_str("true or false"),
            Self::Short(min, max) => write!(f, "an integer from {min} to {max}"),
            Self::Int(i32::MIN, i32::MAX) => f.write_str("a 32-bit integer"),
            Self::Int(min, i32::MAX) => write!(f, "a 32-bit integer, at least {min}"),
            Self::Int(min, max) => write!(f, "an integer from {min} to {max}"),
            Self::Long(i64::MIN, i64::MAX) => f.write_str("a 64-bit integer"),
            Self::Long(min, i64::MAX) => write!(f, "a 64-bit integer, at least {min}"),
            Self::Long(min, max) => write!(f, "an integer from {min} to {max}"),
            Self::Double(min, f64::MAX) => write!(f, "a number, at least {min}"),
            Self::Double(min, max) => write!(f, "a number from {min} to {max}"),
            Self::GzipLevel => f.write_str("-1, or an integer from 1 to 9"),
            Self::Text => f.write_str("text"),
            Self::OneOf(words) => write!(f, "one of {}", words.join(", ")),
            Self::List => f.write_str("a list with commas"),
            Self::ListOf(words) => write!(f, "a list of any of {}", words.join(", ")),
            Self::Replicas => f.write_str("a list of PARTITION:BROKER, or *"),
            Self::Cpus => write!(f, "CPU numbers below {MAX_CPUS}, such as 0-3,8"),
        }
    }
}

/// The items of a comma-separated list, without blanks.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The CPUs that `0-3,8` names, in that order and each once.
pub(super) fn cpus(list: &str) -> Option<Vec<usize>> {
    let number = |text: &str| text.trim().parse::<usize>().ok().filter(|&cpu| cpu < MAX_CPUS);
    let mut seen = [false; MAX_CPUS];
    let mut cpus = Vec::new();
    for item in items(list) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())?;
        cpus.extend(range.filter(|&cpu| !std::mem::replace(&mut seen[cpu], true)));
    }
    Some(cpus)
}

pub(super) fn invalid(name: &str, value: &str, why: impl fmt::Display) -> String {
    format!("invalid value {} for {name}: {why}", Quoted(value))
}

/// A user's text, made fit for one line of a log or of an error reply.
pub(super) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(200) {
            Some((cut, _)) => write!(f, "{:?}...", &self.0[..cut]),
            None => write!(f, "{:?}", self.0),
        }
    }
}
