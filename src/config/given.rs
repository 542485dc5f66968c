//! Typed access to the broker settings that the user gave, with the table's defaults behind them.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use super::setting::{invalid, items};
use super::{ConfigError, Overrides, table};

/// Known names only, and values that have passed their row's check.
#[derive(Clone, Default)]
pub(super) struct Given(pub Overrides);

/// Without the values, as some are secrets.
impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl Given {
    pub fn is_set(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Empty if there is neither a value nor a default.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map(String::as_str).or_else(|| table::BROKER.get(name)?.default).unwrap_or_default()
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        items(self.text(name)).collect()
    }

    /// `None` if the setting is empty, or outside `T`, as -1 is for an unsigned type.
    pub fn optional<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name).parse().ok().filter(|_| !self.text(name).is_empty())
    }

    pub fn get<T: FromStr>(&self, name: &str) -> T {
        self.optional(name).unwrap_or_else(|| panic!("the row of {name} must have a default, and a range that fits"))
    }

    pub fn millis(&self, name: &str) -> Duration {
        Duration::from_millis(self.get(name))
    }

    pub fn invalid(&self, name: &str, why: impl Display) -> ConfigError {
        ConfigError::Invalid(invalid(name, self.text(name), why))
    }
}
