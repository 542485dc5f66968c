//! How a client, or a node that calls another, protects its connection and says who it is.

use std::path::Path;
use std::sync::Arc;

use super::setting::Quoted;
use super::{ConfigError, Overrides, load};
use crate::security::Protocol;
use crate::security::sasl::{Login, Mechanism, jaas};
use crate::tls::{self, Connector, Value};

const PROTOCOL: &str = "security.protocol";
const MECHANISM: &str = "sasl.mechanism";
const JAAS: &str = "sasl.jaas.config";
const PLUG_INS: [&str; 3] =
    ["sasl.client.callback.handler.class", "sasl.login.callback.handler.class", "sasl.login.class"];

#[derive(Clone, Debug, Default)]
pub struct ClientSecurity {
    pub tls: Option<Arc<Connector>>,
    pub login: Option<Login>,
}

impl ClientSecurity {
    /// From a file like Kafka's `client.properties`, whose settings about other things are ignored.
    pub fn from_file(path: &Path) -> Result<Self, ConfigError> {
        Self::from_file_with(path, None)
    }

    /// `tls` overrules what the file's protocol says about TLS.
    pub(crate) fn from_file_with(path: &Path, tls: Option<bool>) -> Result<Self, ConfigError> {
        let settings = load::read_pairs(path)?.into_iter().map(|(name, value)| (name, value.trim().into())).collect();
        Self::new(&settings, tls).map_err(|why| ConfigError::Invalid(format!("in {path:?}: {why}")))
    }

    /// TLS with the system's authorities, and no login.
    pub(crate) fn with_default_tls() -> Result<Self, ConfigError> {
        Self::new(&Overrides::new(), Some(true)).map_err(ConfigError::Invalid)
    }

    fn new(settings: &Overrides, tls: Option<bool>) -> Result<Self, String> {
        let get = |name: &str| settings.get(name).map(|text| Value { name: name.into(), text: text.clone() });
        settings.keys().try_for_each(|name| check_name(name))?;
        let protocol = match settings.get(PROTOCOL) {
            Some(text) => Protocol::from_name(text).ok_or_else(|| {
                format!("{PROTOCOL} is {}; expected PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", Quoted(text))
            })?,
            // Going on in the clear is hardly what such a file means.
            None => match settings.keys().find(|name| name.starts_with("ssl.") || name.starts_with("sasl.")) {
                Some(name) => return Err(format!("{name} is set, and {PROTOCOL} is not")),
                None => Protocol::Plaintext,
            },
        };
        let connector = || Connector::load("this client".into(), tls::Settings::new(get)?);
        Ok(Self {
            tls: tls.unwrap_or(protocol.has_tls()).then(connector).transpose()?,
            login: protocol.has_sasl().then(|| login(settings)).transpose()?,
        })
    }
}

fn check_name(name: &str) -> Result<(), String> {
    let instead = match name {
        "ssl.ca.location" => "ssl.truststore.location",
        "ssl.key.location" | "ssl.certificate.location" => {
            "ssl.keystore.location, with key and certificate in one file"
        }
        "sasl.username" | "sasl.password" => JAAS,
        "sasl.mechanisms" => MECHANISM,
        _ if PLUG_INS.contains(&name) => return Err(format!("{name} needs Java code, which Corelane cannot run")),
        _ if name.starts_with("ssl.") && !tls::is_known(name) => return Err(format!("{} is unknown", Quoted(name))),
        _ => return Ok(()),
    };
    Err(format!("{name} is librdkafka's setting; use the Java client's {instead}"))
}

fn login(settings: &Overrides) -> Result<Login, String> {
    let mechanism = mechanism(MECHANISM, settings.get(MECHANISM).map_or("", String::as_str))?;
    let text = settings.get(JAAS).ok_or_else(|| format!("SASL needs {JAAS}, with username and password"))?;
    login_in(JAAS, text, mechanism)
}

pub(super) fn mechanism(setting: &str, text: &str) -> Result<Mechanism, String> {
    Mechanism::from_name(text)
        .ok_or_else(|| format!("{setting} is {}; expected PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512", Quoted(text)))
}

fn login_in(setting: &str, jaas: &str, mechanism: Mechanism) -> Result<Login, String> {
    let entry = jaas::Entry::parse(jaas).and_then(|entry| entry.check_module().map(|()| entry));
    let entry = entry.map_err(|why| format!("{setting} is not valid: {why}"))?;
    entry.login(mechanism).ok_or_else(|| format!("{setting} needs the options username and password"))
}
