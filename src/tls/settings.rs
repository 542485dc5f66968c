//! The `ssl.*` settings of one listener or client, checked.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::{CryptoProvider, ring};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use super::principal_rules::PrincipalRules;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// What follows `ssl.` in Kafka's names, and in our one.
const NAMES: &str = "allow.dn.changes allow.san.changes cipher.suites client.auth enabled.protocols \
    endpoint.identification.algorithm engine.factory.class handshake.timeout.ms key.password keymanager.algorithm \
    keystore.certificate.chain keystore.key keystore.location keystore.password keystore.type principal.mapping.rules \
    protocol provider secure.random.implementation trustmanager.algorithm truststore.certificates truststore.location \
    truststore.password truststore.type";
/// Settings that choose Java code, with the values that mean its usual behaviour.
const PLUG_INS: [(&str, &[&str]); 7] = [
    ("ssl.engine.factory.class", &["org.apache.kafka.common.security.ssl.DefaultSslEngineFactory"]),
    ("ssl.provider", &["SunJSSE"]),
    ("ssl.keymanager.algorithm", &["SunX509", "NewSunX509", "PKIX"]),
    ("ssl.trustmanager.algorithm", &["SunX509", "PKIX"]),
    ("ssl.keystore.type", &["PEM", "JKS", "PKCS12"]),
    ("ssl.truststore.type", &["PEM", "JKS", "PKCS12"]),
    ("security.providers", &[]),
];

pub fn is_known(name: &str) -> bool {
    name.strip_prefix("ssl.").is_some_and(|rest| NAMES.split(' ').any(|known| known == rest))
}

/// A setting that is given, under the name that the user wrote.
#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub text: String,
}

impl Value {
    fn invalid(&self, why: impl fmt::Display) -> String {
        format!("invalid value {:?} for {}: {why}", self.text, self.name)
    }

    fn lists(&self, item: &str) -> bool {
        self.text.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(item))
    }
}

/// Where some PEM comes from.
#[derive(Clone)]
pub enum Source {
    File { setting: String, path: PathBuf },
    Inline(Value),
}

/// Never shows inline text, which may be a key.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { setting, path } => write!(f, "{path:?} ({setting})"),
            Self::Inline(value) => f.write_str(&value.name),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClientAuth {
    None,
    Requested,
    Required,
}

#[derive(Clone)]
pub struct Settings {
    /// Together they hold a key and its certificates. Empty if there is no key store.
    pub(super) keystore: Vec<Source>,
    pub(super) truststore: Option<Source>,
    pub(super) client_auth: ClientAuth,
    pub(super) provider: Arc<CryptoProvider>,
    pub(super) versions: Vec<&'static SupportedProtocolVersion>,
    pub(super) checks_host_name: bool,
    pub(super) principal_rules: PrincipalRules,
    pub(super) handshake_timeout: Duration,
}

impl Settings {
    /// `given` looks a setting up by Kafka's name for it. No file is read yet.
    pub fn new(given: impl Fn(&str) -> Option<Value>) -> Result<Self, String> {
        let get = |name: &str| given(name).filter(|value| !value.text.is_empty());
        for (name, usual) in PLUG_INS {
            if let Some(value) = get(name).filter(|it| !usual.iter().any(|usual| usual.eq_ignore_ascii_case(&it.text)))
            {
                return Err(value.invalid("it needs Java code, which Corelane cannot run; give PEM, and leave it out"));
            }
        }
        let (provider, versions) = algorithms(get("ssl.enabled.protocols"), get("ssl.cipher.suites"))?;
        let client_auth = get("ssl.client.auth").map(|value| match value.text.to_ascii_lowercase().as_str() {
            "none" => Ok(ClientAuth::None),
            "requested" => Ok(ClientAuth::Requested),
            "required" => Ok(ClientAuth::Required),
            _ => Err(value.invalid("expected none, requested or required")),
        });
        let checks_host_name = match given("ssl.endpoint.identification.algorithm") {
            Some(value) if value.text.is_empty() => false,
            Some(value) if !value.text.eq_ignore_ascii_case("https") => {
                return Err(value.invalid("expected https, or nothing to accept any host name"));
            }
            _ => true,
        };
        let rules = get("ssl.principal.mapping.rules")
            .map(|value| PrincipalRules::parse(&value.text).map_err(|why| value.invalid(why)));
        let timeout = get("ssl.handshake.timeout.ms").map(|value| match value.text.parse::<u32>() {
            Ok(millis @ 1..) => Ok(Duration::from_millis(millis.into())),
            _ => Err(value.invalid("expected a positive 32-bit integer")),
        });
        Ok(Self {
            keystore: store(&get, "ssl.keystore.location", &["ssl.keystore.key", "ssl.keystore.certificate.chain"])?,
            truststore: store(&get, "ssl.truststore.location", &["ssl.truststore.certificates"])?.pop(),
            client_auth: client_auth.transpose()?.unwrap_or(ClientAuth::None),
            provider: Arc::new(provider),
            versions,
            checks_host_name,
            principal_rules: rules.transpose()?.unwrap_or_default(),
            handshake_timeout: timeout.transpose()?.unwrap_or(HANDSHAKE_TIMEOUT),
        })
    }
}

fn store(get: &impl Fn(&str) -> Option<Value>, location: &str, inline: &[&str]) -> Result<Vec<Source>, String> {
    let texts: Vec<Value> = inline.iter().filter_map(|name| get(name)).collect();
    match (get(location), texts.first()) {
        (Some(file), Some(text)) => {
            Err(format!("{} and {} are both set; leave one out or empty", file.name, text.name))
        }
        (Some(file), None) => Ok(vec![Source::File { setting: file.name, path: file.text.into() }]),
        (None, Some(text)) if texts.len() < inline.len() => {
            Err(format!("{} is not enough: set {}", text.name, inline.join(" and ")))
        }
        (None, _) => Ok(texts.into_iter().map(Source::Inline).collect()),
    }
}

/// Whatever is listed and not implemented is weaker than what is, and so is left out.
fn algorithms(
    protocols: Option<Value>,
    suites: Option<Value>,
) -> Result<(CryptoProvider, Vec<&'static SupportedProtocolVersion>), String> {
    let mut versions = vec![&TLS13, &TLS12];
    if let Some(value) = protocols {
        versions.retain(|&version| value.lists(if version == &TLS13 { "TLSv1.3" } else { "TLSv1.2" }));
        if versions.is_empty() {
            return Err(value.invalid("expected TLSv1.2, TLSv1.3 or both"));
        }
    }
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but the other provider is a far larger build")]
    let mut provider = ring::default_provider();
    provider.cipher_suites.retain(|suite| versions.contains(&suite.version()));
    if let Some(value) = suites {
        let all: Vec<String> = provider.cipher_suites.iter().map(java_name).collect();
        provider.cipher_suites.retain(|suite| value.lists(&java_name(suite)));
        versions.retain(|&version| provider.cipher_suites.iter().any(|suite| suite.version() == version));
        if versions.is_empty() {
            return Err(value.invalid(format_args!("expected at least one of {}", all.join(", "))));
        }
    }
    Ok((provider, versions))
}

fn java_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}
