//! The few fields of an X.509 certificate that rustls does not show. Signatures and chains are its business.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const BOOLEAN: u8 = 0x01;
const UTC_TIME: u8 = 0x17;
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
const DNS_NAME: u8 = 0x82;
const ALTERNATIVE_NAMES: [u8; 3] = [0x55, 0x1d, 17];
const BASIC_CONSTRAINTS: [u8; 3] = [0x55, 0x1d, 19];
const NAME_CONSTRAINTS: [u8; 3] = [0x55, 0x1d, 30];

/// One value in DER.
#[derive(Clone, Copy)]
pub struct Der<'a> {
    pub tag: u8,
    pub content: &'a [u8],
    /// With its tag and length.
    pub whole: &'a [u8],
}

impl<'a> Der<'a> {
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        let (&[tag, length], mut rest) = bytes.split_first_chunk()?;
        let length = match length {
            ..=0x7f => usize::from(length),
            0x81..=0x83 => {
                rest.split_off(..usize::from(length & 3))?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
            }
            _ => return None,
        };
        Some(Self { tag, content: rest.get(..length)?, whole: &bytes[..bytes.len() - rest.len() + length] })
    }

    /// Up to the first that is malformed.
    pub fn parts(self) -> impl Iterator<Item = Self> {
        let mut rest = self.content;
        std::iter::from_fn(move || Self::first(rest).inspect(|part| rest = &rest[part.whole.len()..]))
    }
}

pub struct Certificate<'a> {
    /// Version 1, which has no extensions and which rustls takes only as an authority.
    pub is_ancient: bool,
    pub issuer: Der<'a>,
    pub subject: Der<'a>,
    /// A bit string.
    pub public_key: Der<'a>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    extensions: Option<Der<'a>>,
}

impl<'a> Certificate<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Der::first(bytes)?.parts().next()?.parts().peekable();
        let is_ancient = fields.next_if(|field| field.tag == VERSION).is_none();
        let (issuer, mut validity, subject) = (fields.nth(2)?, fields.next()?.parts(), fields.next()?);
        let (not_before, not_after) = (time(validity.next()?)?, time(validity.next()?)?);
        let public_key = fields.next()?.parts().nth(1)?;
        let extensions = fields.find(|field| field.tag == EXTENSIONS).and_then(|field| field.parts().next());
        Some(Self { is_ancient, issuer, subject, public_key, not_before, not_after, extensions })
    }

    /// Whether it may vouch for other certificates.
    pub fn is_authority(&self) -> bool {
        let flag = self.extension(BASIC_CONSTRAINTS).and_then(|constraints| constraints.parts().next());
        flag.is_some_and(|flag| flag.tag == BOOLEAN && flag.content != [0])
            || self.is_ancient && self.issuer.whole == self.subject.whole
    }

    pub fn has_dns_names(&self) -> bool {
        self.extension(ALTERNATIVE_NAMES).is_some_and(|names| names.parts().any(|name| name.tag == DNS_NAME))
    }

    pub fn constrains_names(&self) -> bool {
        self.extension(NAME_CONSTRAINTS).is_some()
    }

    fn extension(&self, id: [u8; 3]) -> Option<Der<'a>> {
        let found = self.extensions?.parts().find(|it| it.parts().next().is_some_and(|own| own.content == id))?;
        Der::first(found.parts().last()?.content)
    }
}

fn time(value: Der<'_>) -> Option<Timestamp> {
    let text = str::from_utf8(value.content).ok()?;
    let century = match value.tag {
        UTC_TIME if text < "50" => "20",
        UTC_TIME => "19",
        _ => "",
    };
    let time = DateTime::strptime("%Y%m%d%H%M%SZ", format!("{century}{text}")).ok()?;
    // 31 December 9999 means "never", and is a little beyond what a timestamp holds.
    Some(Offset::UTC.to_timestamp(time).unwrap_or(Timestamp::MAX))
}
