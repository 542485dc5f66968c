//! Refuses settings that ask for what this version cannot do, where going on would be unsafe.

use std::fmt::Display;
use std::net::IpAddr;

use super::listeners::{host_and_port, host_name, protocol};
use super::setting::Quoted;
use super::{BrokerConfig, ConfigError};

const SINGLE_NODE: &str = "this version of Corelane runs as a single node";
const PLAINTEXT_ONLY: &str = "this version of Corelane has no TLS or SASL, and will not serve in the clear instead";

pub(super) fn check(config: &BrokerConfig) -> Result<(), ConfigError> {
    check_single_node(config)?;
    check_security(config)?;
    if config.listeners.is_empty() {
        return Err(config.given.invalid("listeners", "there is no listener for clients"));
    }
    let assignors = &config.groups.consumer_assignors;
    if assignors.is_empty() || assignors.iter().any(|name| name != "uniform" && name != "range") {
        return Err(config.given.invalid("group.consumer.assignors", "expected uniform, range or both"));
    }
    Ok(())
}

fn check_single_node(config: &BrokerConfig) -> Result<(), ConfigError> {
    let given = &config.given;
    if !given.text("zookeeper.connect").is_empty() {
        let why = format_args!(
            "Corelane does not use ZooKeeper, and cannot join a Kafka cluster. To run a single node, replace that \
             line with:\n    process.roles=broker,controller\n    node.id={}",
            config.node_id
        );
        return Err(unsupported(config, "zookeeper.connect", why));
    }
    if !["broker", "controller"].iter().all(|role| given.list("process.roles").contains(role)) {
        return Err(unsupported(
            config,
            "process.roles",
            format_args!("{SINGLE_NODE}, so it must be broker,controller"),
        ));
    }

    let voters = "controller.quorum.voters";
    for voter in given.list(voters) {
        let id = voter.split_once('@').filter(|(_, address)| host_and_port(address).is_some());
        let id = id.and_then(|(id, _)| id.parse::<i32>().ok());
        let id = id.ok_or_else(|| given.invalid(voters, "expected a list of ID@HOST:PORT"))?;
        if id != config.node_id {
            let why = format_args!("{SINGLE_NODE}, and voter {id} is not this node (node.id={})", config.node_id);
            return Err(unsupported(config, voters, why));
        }
    }

    let servers = "controller.quorum.bootstrap.servers";
    for server in given.list(servers) {
        let (host, port) =
            host_and_port(server).ok_or_else(|| given.invalid(servers, "expected a list of HOST:PORT"))?;
        if !is_own_controller(config, host, port) {
            let why = format_args!(
                "{SINGLE_NODE}, and {server} is not its controller listener, in listeners or advertised.listeners"
            );
            return Err(unsupported(config, servers, why));
        }
    }
    Ok(())
}

/// Judged by name alone, so that the start never waits for DNS.
fn is_own_controller(config: &BrokerConfig, host: &str, port: u16) -> bool {
    let controller = config.controller_listener.as_ref();
    let own_port = controller.is_none_or(|listener| port == listener.port || port == listener.advertised_port);
    let names = config.listeners.iter().chain(controller).flat_map(|own| [own.host.as_str(), &own.advertised_host]);
    let own_host = host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        || names.chain(["localhost", &host_name()]).any(|own| own.eq_ignore_ascii_case(host));
    // With no controller listener to compare with, a list of several can only be other nodes on this machine.
    own_host
        && own_port
        && (controller.is_some() || config.given.list("controller.quorum.bootstrap.servers").len() == 1)
}

fn check_security(config: &BrokerConfig) -> Result<(), ConfigError> {
    let given = &config.given;
    for listener in config.listeners.iter().chain(&config.controller_listener) {
        let protocol = protocol(given, &listener.name)?;
        if protocol != "PLAINTEXT" {
            let why = format_args!("{} uses {protocol}, but {PLAINTEXT_ONLY}", listener.name);
            return Err(unsupported(config, "listeners", why));
        }
    }
    let between_brokers = given.text("security.inter.broker.protocol");
    if !between_brokers.is_empty() && !between_brokers.eq_ignore_ascii_case("PLAINTEXT") {
        return Err(unsupported(config, "security.inter.broker.protocol", PLAINTEXT_ONLY));
    }
    for guard in ["authorizer.class.name", "create.topic.policy.class.name", "alter.config.policy.class.name"] {
        if !given.text(guard).is_empty() {
            let why = "this version of Corelane cannot enforce it, and would allow what it forbids";
            return Err(unsupported(config, guard, why));
        }
    }
    Ok(())
}

fn unsupported(config: &BrokerConfig, name: &str, why: impl Display) -> ConfigError {
    ConfigError::Invalid(format!("cannot honour {name}={}: {why}", Quoted(config.given.text(name))))
}
