//! Works out the listeners from `listeners`, `advertised.listeners` and the settings that qualify them.

use std::net::{IpAddr, Ipv6Addr};

use super::given::Given;
use super::setting::Quoted;
use super::{ConfigError, Listener};
use crate::security::Protocol;

const PROTOCOL_MAP: &str = "listener.security.protocol.map";

struct Endpoint {
    name: String,
    host: String,
    port: u16,
}

/// The listeners for clients, and those for controllers.
pub(super) fn listeners(given: &Given) -> Result<(Vec<Listener>, Vec<Listener>), ConfigError> {
    let bound = endpoints(given, "listeners")?;
    let advertised = endpoints(given, "advertised.listeners")?;
    if let Some(stray) = advertised.iter().find(|a| !bound.iter().any(|b| b.name == a.name)) {
        // Kafka's sample file advertises CONTROLLER, and `--set listeners=...` is entitled to leave it out.
        if !is_controller(given, &stray.name) {
            return Err(given.invalid("advertised.listeners", format_args!("{} is not in listeners", stray.name)));
        }
    }
    let mut listeners = Vec::new();
    for (index, endpoint) in bound.iter().enumerate() {
        if bound[..index].iter().any(|earlier| share_a_port(earlier, endpoint)) {
            return Err(given.invalid("listeners", format_args!("port {} is used twice", endpoint.port)));
        }
        let protocol = protocol(given, &endpoint.name)?;
        let told = advertised.iter().find(|told| told.name == endpoint.name);
        let public = told.unwrap_or(endpoint);
        if public.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified()) && !is_controller(given, &endpoint.name) {
            let why = format_args!(
                "clients cannot connect to {}; give their address for {} in advertised.listeners",
                public.host, public.name
            );
            return Err(given.invalid(if told.is_some() { "advertised.listeners" } else { "listeners" }, why));
        }
        listeners.push(Listener {
            name: endpoint.name.clone(),
            protocol,
            host: endpoint.host.clone(),
            port: endpoint.port,
            advertised_host: if public.host.is_empty() { host_name() } else { public.host.clone() },
            advertised_port: public.port,
        });
    }
    Ok(listeners.into_iter().partition(|listener| !is_controller(given, &listener.name)))
}

/// The security protocol of the listener called `name`.
pub(super) fn protocol(given: &Given, name: &str) -> Result<Protocol, ConfigError> {
    let mut found = (!given.is_set(PROTOCOL_MAP) && is_controller(given, name)).then_some(Protocol::Plaintext);
    for entry in given.list(PROTOCOL_MAP) {
        let (listener, protocol) = entry.split_once(':').unwrap_or((entry, ""));
        let Some(protocol) = Protocol::from_name(protocol.trim()) else {
            let why =
                format_args!("expected NAME:PROTOCOL, with one of {}", Protocol::ALL.map(Protocol::name).join(", "));
            return Err(given.invalid(PROTOCOL_MAP, why));
        };
        if listener.trim().eq_ignore_ascii_case(name) {
            found = Some(protocol);
        }
    }
    found.ok_or_else(|| {
        let other_fix = if given.is_set(PROTOCOL_MAP) { "" } else { ", or name it in controller.listener.names" };
        let why = format_args!("{name} has no protocol; add {name}:PLAINTEXT to {PROTOCOL_MAP}{other_fix}");
        given.invalid("listeners", why)
    })
}

/// Splits `HOST:PORT`, where the host may be empty, or IPv6 in brackets.
pub(super) fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let port = port.parse().ok().filter(|&port| port != 0)?;
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inner) => inner.split('%').next()?.parse::<Ipv6Addr>().is_ok().then_some((inner, port)),
        None => (host.is_empty() || is_word(host)).then_some((host, port)),
    }
}

pub(super) fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    Some(name.trim()).filter(|name| is_word(name)).unwrap_or("localhost").to_owned()
}

fn endpoints(given: &Given, setting: &str) -> Result<Vec<Endpoint>, ConfigError> {
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for item in given.list(setting) {
        let Some(endpoint) = endpoint(item) else {
            let why = format_args!("{} is not NAME://HOST:PORT, such as PLAINTEXT://127.0.0.1:9092", Quoted(item));
            return Err(given.invalid(setting, why));
        };
        if endpoints.iter().any(|earlier| earlier.name == endpoint.name) {
            return Err(given.invalid(setting, format_args!("the name {} is used twice", endpoint.name)));
        }
        endpoints.push(endpoint);
    }
    Ok(endpoints)
}

fn endpoint(text: &str) -> Option<Endpoint> {
    let (name, address) = text.split_once("://").filter(|(name, _)| is_word(name))?;
    let (host, port) = host_and_port(address)?;
    Some(Endpoint { name: name.to_ascii_uppercase(), host: host.to_owned(), port })
}

/// Kafka lets two listeners have one port only if one is on an IPv4 address and the other on IPv6.
fn share_a_port(a: &Endpoint, b: &Endpoint) -> bool {
    let families = a.host.parse::<IpAddr>().ok().zip(b.host.parse::<IpAddr>().ok());
    a.port == b.port && families.is_none_or(|(a, b)| a.is_ipv4() == b.is_ipv4())
}

fn is_controller(given: &Given, name: &str) -> bool {
    given.list("controller.listener.names").iter().any(|controller| controller.eq_ignore_ascii_case(name))
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
