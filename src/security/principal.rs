//! The name under which a peer's rights are looked up.

use std::fmt;
use std::sync::Arc;

use super::audit::Escaped;

/// `TYPE:NAME`. Every peer has the type `User`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn user(name: &str) -> Self {
        Self(format!("User:{name}").into())
    }

    /// A peer that has proved nothing.
    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.split_once(':').filter(|(kind, name)| !kind.is_empty() && !name.is_empty()).map(|_| Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Without the type.
    pub fn name(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, name)| name)
    }
}

/// Fit for a line of the log.
impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(&self.0).fmt(f)
    }
}
