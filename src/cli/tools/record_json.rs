//! A record as one line of JSON: what `consume --json` writes and `produce --json` reads.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JsonRecord {
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp: Option<i64>,
    pub key: Option<Data>,
    /// Must be present, so that no tombstone is sent by leaving it out.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<Data>,
    #[serde(default)]
    pub headers: Vec<JsonHeader>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JsonHeader {
    pub key: Data,
    pub value: Option<Data>,
}

/// A string if it is UTF-8, and otherwise `{"base64": "..."}`.
#[derive(Debug)]
pub struct Data(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"expected a string, null or {"base64": "..."}"#)]
enum Encoded<Text> {
    Text(Text),
    Binary { base64: String },
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => Encoded::Text(text),
            Err(_) => Encoded::Binary { base64: BASE64_STANDARD.encode(&self.0) },
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Encoded::<String>::deserialize(deserializer)? {
            Encoded::Text(text) => Ok(Self(text.into())),
            Encoded::Binary { base64 } => {
                BASE64_STANDARD.decode(base64).map(Self).map_err(|_| D::Error::custom("invalid base64"))
            }
        }
    }
}
