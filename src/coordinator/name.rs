//! Text that a coordinator keeps.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use kafka_protocol::protocol::StrBytes;

/// The longest string that a record key, or any older message, can hold.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// A string that is cheap to clone. It can only be made by copying, so it never pins a request buffer.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(StrBytes);

impl Name {
    pub fn new(text: &str) -> Self {
        Self(StrBytes::from_string(text.to_owned()))
    }

    pub fn wire(&self) -> StrBytes {
        self.0.clone()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        self
    }
}

/// Quoted and escaped: names come from clients, and end up in the log.
impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, formatter)
    }
}
