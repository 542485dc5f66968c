//! The TLS of each listener, and how this node calls the others.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::client::{ClientSecurity, mechanism};
use super::given::Given;
use super::listeners::protocol;
use super::setting::Quoted;
use super::{BrokerConfig, ConfigError, Overrides};
use crate::security::Protocol;
use crate::security::sasl::{Login, Mechanism};
use crate::tls::{self, Acceptor, Connector, Reloadable, Settings, Value};

const CLIENT_AUTH: &str = "ssl.client.auth";
const ADMIN_PREFIX: &str = "admin.";
const LISTENER_PREFIX: &str = "listener.name.";

#[derive(Clone, Debug)]
pub struct TransportConfig {
    acceptors: BTreeMap<String, Arc<Acceptor>>,
    pub admin: Option<Arc<Acceptor>>,
    /// A broker that is its own quorum may never meet another, so it starts without what it needs to call one.
    pub to_brokers: Result<ClientSecurity, String>,
    pub to_controllers: ClientSecurity,
    pub(super) warnings: Vec<String>,
}

impl Default for TransportConfig {
    fn default() -> Self {
        let (acceptors, admin, to_controllers, warnings) = Default::default();
        Self { acceptors, admin, to_brokers: Ok(ClientSecurity::default()), to_controllers, warnings }
    }
}

impl TransportConfig {
    /// Reads the stores, and notes in `config.access` which settings were used.
    pub(super) fn new(config: &mut BrokerConfig) -> Result<Self, ConfigError> {
        let mut transport = Self::default();
        for listener in config.listeners.iter().chain(&config.controller_listener).filter(|it| it.protocol.has_tls()) {
            let (prefix, has_sasl) = (prefix(&listener.name), listener.protocol.has_sasl());
            let settings = settings(&config.given, &mut config.access.used, &prefix, !has_sasl)?;
            let acceptor = Acceptor::load(format!("listener {}", listener.name), settings);
            transport.acceptors.insert(listener.name.clone(), acceptor.map_err(ConfigError::Invalid)?);
            if has_sasl {
                transport.warnings.extend(client_auth_warning(&config.given, &prefix, &listener.name));
            }
        }
        transport.admin = admin(config)?;
        if transport.admin.is_some() {
            transport.warnings.extend(client_auth_warning(&config.given, ADMIN_PREFIX, "admin.listener"));
        }
        if config.quorum.is_broker {
            let listener = config.replication.listener.clone();
            transport.to_brokers = match calling(config, &listener, "sasl.mechanism.inter.broker.protocol") {
                Err(error) if !config.quorum.is_lone() => return Err(error),
                outcome => outcome.map_err(|error| error.to_string()),
            };
        }
        let own = config.controller_listener.as_ref().map(|listener| listener.name.as_str());
        let listener = own.or(config.given.list("controller.listener.names").first().copied()).map(str::to_uppercase);
        if let Some(listener) = listener.filter(|_| !config.quorum.is_lone() || !config.quorum.is_controller) {
            transport.to_controllers = calling(config, &listener, "sasl.mechanism.controller.protocol")?;
        }
        transport.warnings.extend(stray_warnings(config));
        Ok(transport)
    }

    /// `None` if the listener has no TLS.
    pub fn acceptor(&self, listener: &str) -> Option<&Arc<Acceptor>> {
        self.acceptors.get(listener)
    }

    pub fn stores(&self) -> Vec<Arc<dyn Reloadable>> {
        let acceptors = self.acceptors.values().chain(&self.admin).map(|it| it.clone() as Arc<dyn Reloadable>);
        let connectors = self.to_brokers.iter().chain([&self.to_controllers]).filter_map(|it| it.tls.clone());
        acceptors.chain(connectors.map(|it| it as Arc<dyn Reloadable>)).collect()
    }
}

/// A misspelt `ssl.client.auth` would leave the door open, so these are not merely warned of.
pub(super) fn refuse_unknown(settings: &Overrides) -> Result<(), ConfigError> {
    let unknown = settings.keys().find(|name| {
        let scoped = name.strip_prefix(LISTENER_PREFIX).and_then(|rest| Some(rest.split_once('.')?.1));
        let bare = scoped.or(name.strip_prefix(ADMIN_PREFIX)).unwrap_or(name);
        bare.starts_with("ssl.") && !tls::is_known(bare)
    });
    unknown.map_or(Ok(()), |name| {
        Err(ConfigError::Invalid(format!("{} is unknown, and TLS is not set up without it on a guess", Quoted(name))))
    })
}

fn prefix(listener: &str) -> String {
    format!("{LISTENER_PREFIX}{}.", listener.to_lowercase())
}

fn settings(
    given: &Given,
    used: &mut BTreeSet<String>,
    prefix: &str,
    inherits_client_auth: bool,
) -> Result<Settings, ConfigError> {
    let used = RefCell::new(used);
    let get = |name: &str| {
        let general = given.0.get_key_value(name).filter(|_| inherits_client_auth || name != CLIENT_AUTH);
        let (name, text) = own_form(given, prefix, name).or(general)?;
        used.borrow_mut().insert(name.clone());
        Some(Value { name: name.clone(), text: text.clone() })
    };
    Settings::new(get).map_err(ConfigError::Invalid)
}

/// Kafka would overlook a listener's name in upper case, and with it whatever the setting demands.
fn own_form<'a>(given: &'a Given, prefix: &str, name: &str) -> Option<(&'a String, &'a String)> {
    let wanted = format!("{prefix}{name}");
    given.0.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(&wanted))
}

fn client_auth_warning(given: &Given, prefix: &str, listener: &str) -> Option<String> {
    let is_wanted = !["", "none"].contains(&&*given.text(CLIENT_AUTH).to_lowercase());
    (is_wanted && own_form(given, prefix, CLIENT_AUTH).is_none())
        .then(|| format!("{CLIENT_AUTH} does not apply to {listener}, which heeds only {prefix}{CLIENT_AUTH}"))
}

/// Nodes may share a file, so settings for a listener that this one lacks are no error.
fn stray_warnings(config: &BrokerConfig) -> impl Iterator<Item = String> {
    let names = config.given.0.keys().filter(|name| name.starts_with(LISTENER_PREFIX) && name.ends_with(CLIENT_AUTH));
    let unused = names.filter(|name| !config.access.used.contains(*name));
    unused.map(|name| format!("{} does nothing: this node has no such listener with TLS", Quoted(name)))
}

fn admin(config: &mut BrokerConfig) -> Result<Option<Arc<Acceptor>>, ConfigError> {
    let given = &config.given;
    match (config.admin_listener.is_some(), given.get("admin.listener.tls")) {
        (false, _) => Ok(None),
        (true, true) => {
            let settings = settings(given, &mut config.access.used, ADMIN_PREFIX, false)?;
            Acceptor::load("admin.listener".into(), settings).map(Some).map_err(ConfigError::Invalid)
        }
        (true, false) => match given.0.keys().find(|name| name.starts_with("admin.ssl.")) {
            Some(name) => Err(ConfigError::Invalid(format!("{} needs admin.listener.tls=true", Quoted(name)))),
            None => Ok(None),
        },
    }
}

/// For the other nodes' listener of that name.
fn calling(config: &mut BrokerConfig, listener: &str, mechanism_setting: &str) -> Result<ClientSecurity, ConfigError> {
    let protocol: Protocol = protocol(&config.given, listener)?;
    let connector = || {
        let settings = settings(&config.given, &mut config.access.used, &prefix(listener), true)?;
        Connector::load(format!("calls to the other nodes' {listener}"), settings).map_err(ConfigError::Invalid)
    };
    let tls = protocol.has_tls().then(connector).transpose()?;
    Ok(ClientSecurity {
        tls,
        login: protocol.has_sasl().then(|| login(config, listener, mechanism_setting)).transpose()?,
    })
}

fn login(config: &mut BrokerConfig, listener: &str, setting: &str) -> Result<Login, ConfigError> {
    let BrokerConfig { given, access, .. } = config;
    let login = match given.text(setting) {
        "" => Mechanism::ALL.into_iter().find_map(|it| access.login(given, listener, it).ok()).ok_or_else(|| {
            let jaas = format!("{}MECHANISM.sasl.jaas.config", prefix(listener));
            ConfigError::Invalid(format!("{listener} uses SASL: set {setting}, and username and password in {jaas}"))
        }),
        name => access.login(given, listener, mechanism(setting, name).map_err(ConfigError::Invalid)?),
    }?;
    match access.sasl.get(listener) {
        Some(own) if !own.realm.mechanisms().contains(&login.mechanism) => Err(ConfigError::Invalid(format!(
            "nodes log in to {listener} by {}, which its sasl.enabled.mechanisms lacks; see {setting}",
            login.mechanism
        ))),
        _ => Ok(login),
    }
}
