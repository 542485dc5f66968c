//! The vocabulary that describes where a message's lengths and counts are.

/// A structure's fields in wire order, with its tagged fields last.
///
/// It must list every tag that `kafka-protocol` knows, because that reads a known tag by its type and ignores the
/// size sent with it.
pub type Layout = [Field];

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// That many bytes.
    Fixed(usize),
    String,
    /// A string that is not compact even in flexible versions.
    LegacyString,
    Bytes,
    Array(&'static Kind),
    /// An array of structures.
    Structs(&'static Layout),
    Struct(&'static Layout),
    /// A byte that says whether the structure follows.
    NullableStruct(&'static Layout),
}

pub const BOOL: Kind = Kind::Fixed(1);
pub const INT8: Kind = Kind::Fixed(1);
pub const INT16: Kind = Kind::Fixed(2);
pub const INT32: Kind = Kind::Fixed(4);
pub const INT64: Kind = Kind::Fixed(8);
pub const FLOAT64: Kind = Kind::Fixed(8);
pub const UUID: Kind = Kind::Fixed(16);
pub const STRING: Kind = Kind::String;
pub const BYTES: Kind = Kind::Bytes;
pub const INT32S: Kind = Kind::Array(&INT32);
pub const STRINGS: Kind = Kind::Array(&STRING);

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub tag: Option<u32>,
    since: i16,
    until: i16,
}

/// A field that every version has.
pub const fn field(name: &'static str, kind: Kind) -> Field {
    Field { name, kind, tag: None, since: 0, until: i16::MAX }
}

/// An array of structures that every version has.
pub const fn structs(name: &'static str, layout: &'static Layout) -> Field {
    field(name, Kind::Structs(layout))
}

impl Field {
    pub const fn since(self, since: i16) -> Self {
        Self { since, ..self }
    }

    /// `until` is the last version that has the field.
    pub const fn until(self, until: i16) -> Self {
        Self { until, ..self }
    }

    pub const fn tagged(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub fn is_in(&self, version: i16) -> bool {
        (self.since..=self.until).contains(&version)
    }
}
