//! Who may come in, and what they may do: the settings of SASL and of the authorizer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::given::Given;
use super::setting::Quoted;
use super::{BrokerConfig, ConfigError, table};
use crate::security::Principal;
use crate::security::acl::Authorizer;
use crate::security::sasl::jaas::Entry;
use crate::security::sasl::{Login, Mechanism, Realm};

const STANDARD_AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const STANDARD_PRINCIPALS: &str = "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder";
const PLUG_INS: [&str; 5] = [
    "principal.builder.class",
    "sasl.client.callback.handler.class",
    "sasl.login.callback.handler.class",
    "sasl.login.class",
    "sasl.server.callback.handler.class",
];
const JAAS: &str = "sasl.jaas.config";

#[derive(Clone, Debug, Default)]
pub struct AccessConfig {
    /// Without one, everything is allowed.
    pub authorizer: Option<Authorizer>,
    /// For each of this node's SASL listeners, by name.
    pub sasl: BTreeMap<String, SaslConfig>,
    /// The settings under `listener.name.` that took effect.
    pub(super) used: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct SaslConfig {
    pub realm: Realm,
    /// Of a request before the login.
    pub max_frame: usize,
    pub timeout: Duration,
    pub failure_delay: Duration,
    /// Only of the mechanisms whose logins expire.
    lifetimes: Vec<(Mechanism, Duration)>,
}

impl SaslConfig {
    pub fn lifetime(&self, mechanism: Mechanism) -> Option<Duration> {
        self.lifetimes.iter().find(|(of, _)| *of == mechanism).map(|(_, lifetime)| *lifetime)
    }
}

impl AccessConfig {
    pub(super) fn new(config: &BrokerConfig) -> Result<Self, ConfigError> {
        let given = &config.given;
        refuse_plug_ins(given)?;
        let mut access =
            Self { authorizer: authorizer(given)?, sasl: BTreeMap::new(), used: config.limits.used.clone() };
        for listener in config.listeners.iter().chain(&config.controller_listener).filter(|it| it.protocol.has_sasl()) {
            let sasl = ListenerSettings { given, listener: &listener.name, used: &mut access.used }.sasl()?;
            access.sasl.insert(listener.name.clone(), sasl);
        }
        Ok(access)
    }

    /// What this node logs in with at the other nodes' `listener`.
    pub(super) fn login(&mut self, given: &Given, listener: &str, mechanism: Mechanism) -> Result<Login, ConfigError> {
        let entry = ListenerSettings { given, listener, used: &mut self.used }.jaas(mechanism)?;
        entry.and_then(|entry| entry.login(mechanism)).ok_or_else(|| {
            let name = scoped(listener, Some(mechanism), JAAS);
            ConfigError::Invalid(format!("{name} needs username and password, for this node to log in to the others"))
        })
    }
}

/// Refuses a `--set` that holds a secret, since every user of the host can read a process's arguments.
pub fn refuse_secret_arguments(overrides: &[String]) -> Result<(), ConfigError> {
    let is_secret = |(name, value): &(&str, &str)| match name.trim().to_lowercase() {
        // An entry without options has no password.
        name if name.ends_with(JAAS) => value.contains('='),
        name => {
            !value.is_empty() && [".password", ".passphrase", ".secret", ".key"].iter().any(|end| name.ends_with(end))
        }
    };
    match overrides.iter().filter_map(|pair| pair.split_once('=')).find(is_secret) {
        None => Ok(()),
        Some((name, _)) => Err(ConfigError::Invalid(format!(
            "{} is a secret, and other users of this host can read --set; put it in the file given to --config",
            Quoted(name)
        ))),
    }
}

fn refuse_plug_ins(given: &Given) -> Result<(), ConfigError> {
    let is_plug_in = |name: &str| PLUG_INS.iter().any(|end| name.ends_with(end));
    match given.0.iter().find(|(name, class)| is_plug_in(name) && !class.is_empty() && *class != STANDARD_PRINCIPALS) {
        None => Ok(()),
        Some((name, _)) => Err(given.invalid(name, "Corelane loads no Java classes, so it cannot honour this")),
    }
}

fn authorizer(given: &Given) -> Result<Option<Authorizer>, ConfigError> {
    match given.text("authorizer.class.name") {
        "" => return Ok(None),
        STANDARD_AUTHORIZER => {}
        _ => {
            let why = format_args!("Corelane loads no Java classes; it has {STANDARD_AUTHORIZER} built in");
            return Err(given.invalid("authorizer.class.name", why));
        }
    }
    // Not commas, because a certificate's subject has those.
    let names = given.text("super.users").split(';').map(str::trim).filter(|name| !name.is_empty());
    let is_one_user = |name: &&str| name.starts_with("User:") && !name[1..].contains("User:");
    let super_users =
        names.map(|name| Some(name).filter(is_one_user).and_then(Principal::parse)).collect::<Option<_>>();
    let super_users = super_users.ok_or_else(|| given.invalid("super.users", "expected User:NAME;User:NAME..."))?;
    Ok(Some(Authorizer { super_users, open_by_default: given.get("allow.everyone.if.no.acl.found") }))
}

fn scoped(listener: &str, mechanism: Option<Mechanism>, name: &str) -> String {
    let mechanism = mechanism.map(|mechanism| format!("{mechanism}.")).unwrap_or_default();
    format!("listener.name.{listener}.{mechanism}{name}").to_lowercase()
}

struct ListenerSettings<'a> {
    given: &'a Given,
    listener: &'a str,
    used: &'a mut BTreeSet<String>,
}

impl ListenerSettings<'_> {
    fn sasl(mut self) -> Result<SaslConfig, ConfigError> {
        let mechanisms = self.mechanisms()?;
        let (mut realm, mut lifetimes) = (Realm::new(mechanisms.clone()), Vec::new());
        for mechanism in mechanisms {
            let entry = self.jaas(mechanism)?;
            if mechanism == Mechanism::Plain && entry.as_ref().is_none_or(|entry| entry.users().next().is_none()) {
                return Err(ConfigError::Invalid(format!(
                    "{} offers PLAIN and has no users for it; set {}=org.apache.kafka.common.security.plain.\
                     PlainLoginModule required user_NAME=\"PASSWORD\"; (a JAAS file is not read)",
                    self.listener,
                    scoped(self.listener, Some(mechanism), JAAS)
                )));
            }
            entry.iter().flat_map(Entry::users).for_each(|(name, password)| realm.add_user(mechanism, name, password));
            let lifetime = Duration::from_millis(self.number(Some(mechanism), "connections.max.reauth.ms")?);
            lifetimes.extend((!lifetime.is_zero()).then_some((mechanism, lifetime)));
        }
        Ok(SaslConfig {
            realm,
            max_frame: self.number(None, "sasl.server.max.receive.size")? as usize,
            timeout: Duration::from_millis(self.number(None, "sasl.authentication.timeout.ms")?),
            failure_delay: Duration::from_millis(self.number(None, "connection.failed.authentication.delay.ms")?),
            lifetimes,
        })
    }

    /// The most specific form of the setting that is given.
    fn strongest(&mut self, mechanism: Option<Mechanism>, name: &str) -> String {
        let forms = [scoped(self.listener, mechanism, name), scoped(self.listener, None, name)];
        let found = forms.into_iter().find(|form| self.given.is_set(form));
        self.used.extend(found.clone());
        found.unwrap_or_else(|| name.into())
    }

    fn number(&mut self, mechanism: Option<Mechanism>, name: &str) -> Result<u64, ConfigError> {
        let (form, row) = (self.strongest(mechanism, name), &table::BROKER[name]);
        let number = row.check(self.given.text(&form)).ok().and_then(|text| text.parse().ok());
        number.ok_or_else(|| self.given.invalid(&form, format_args!("expected {}", row.kind)))
    }

    fn mechanisms(&mut self) -> Result<Vec<Mechanism>, ConfigError> {
        let form = self.strongest(None, "sasl.enabled.mechanisms");
        let known = self.given.list(&form).into_iter().map(Mechanism::from_name).collect::<Option<Vec<_>>>();
        known.filter(|known| !known.is_empty()).ok_or_else(|| {
            let why = "can offer any of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512; Corelane has no GSSAPI or OAUTHBEARER";
            self.given.invalid(&form, format_args!("the listener {} {why}", self.listener))
        })
    }

    fn jaas(&mut self, mechanism: Mechanism) -> Result<Option<Entry>, ConfigError> {
        let name = scoped(self.listener, Some(mechanism), JAAS);
        let Some(text) = self.given.0.get(&name) else { return Ok(None) };
        let checked = Entry::parse(text).and_then(|entry| entry.check_for_broker().map(|()| entry));
        let entry = checked.map_err(|why| ConfigError::Invalid(format!("invalid value for {name}: {why}")))?;
        self.used.insert(name);
        Ok(Some(entry))
    }
}
