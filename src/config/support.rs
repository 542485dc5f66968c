//! Refuses settings that ask for what this version cannot do, where going on would be unsafe.

use std::fmt::Display;
use std::net::IpAddr;

use super::listeners::host_name;
use super::quorum::{BOOTSTRAP_SERVERS, VOTERS};
use super::setting::Quoted;
use super::{BrokerConfig, ConfigError};

pub(super) fn check(config: &BrokerConfig) -> Result<(), ConfigError> {
    check_no_zookeeper(config)?;
    check_roles(config)?;
    check_controllers(config)?;
    check_policies(config)?;
    let assignors = &config.groups.consumer_assignors;
    if assignors.is_empty() || assignors.iter().any(|name| name != "uniform" && name != "range") {
        return Err(config.given.invalid("group.consumer.assignors", "expected uniform, range or both"));
    }
    Ok(())
}

fn check_no_zookeeper(config: &BrokerConfig) -> Result<(), ConfigError> {
    let given = &config.given;
    if !given.text("zookeeper.connect").is_empty() {
        let why = format_args!(
            "Corelane does not use ZooKeeper, and cannot join a Kafka cluster. To run a single node, replace that \
             line with:\n    process.roles=broker,controller\n    node.id={}",
            config.node_id
        );
        return Err(unsupported(config, "zookeeper.connect", why));
    }
    Ok(())
}

fn check_roles(config: &BrokerConfig) -> Result<(), ConfigError> {
    let BrokerConfig { given, quorum, listeners, controller_listener, .. } = config;
    if quorum.is_broker && listeners.is_empty() {
        return Err(given.invalid("listeners", "there is no listener for clients"));
    }
    let why = match (quorum.is_broker, quorum.is_controller) {
        (false, false) => "expected broker, controller or both",
        (false, true) if !listeners.is_empty() => {
            "a node that is no broker serves no clients, so listeners may hold only what controller.listener.names names"
        }
        (true, false) if quorum.controllers.is_empty() => {
            "a node that is no controller needs controller.quorum.voters or controller.quorum.bootstrap.servers"
        }
        (true, false) if controller_listener.is_some() => {
            "a node that is no controller may not have one of controller.listener.names in its listeners"
        }
        (false, true) if controller_listener.is_none() => "listeners must hold one of controller.listener.names",
        _ => return Ok(()),
    };
    Err(given.invalid("process.roles", why))
}

fn check_controllers(config: &BrokerConfig) -> Result<(), ConfigError> {
    let BrokerConfig { given, quorum, node_id, .. } = config;
    let Some(first) = quorum.controllers.first() else { return Ok(()) };
    let setting = if first.node_id.is_some() { VOTERS } else { BOOTSTRAP_SERVERS };
    let is_voter = quorum.controllers.iter().any(|controller| controller.node_id == Some(*node_id));
    let refuse = |why: &str| Err(given.invalid(setting, why));
    if setting == VOTERS && is_voter != quorum.is_controller {
        let (names, role) = if is_voter { ("names", "lacks") } else { ("does not name", "has") };
        return refuse(&format!("it {names} this node (node.id={node_id}), yet process.roles {role} controller"));
    }
    if quorum.is_lone() {
        return match setting == VOTERS || is_own_controller(config, &first.host, first.port) {
            true => Ok(()),
            false => refuse(
                "a controller must be given every controller, itself included, and this is not its controller \
                 listener, in listeners or advertised.listeners",
            ),
        };
    }
    if quorum.is_controller && config.controller_listener.is_none() {
        return refuse(
            "the other controllers cannot reach this one, as listeners has none of controller.listener.names",
        );
    }
    if quorum.is_broker && quorum.heartbeat_interval >= quorum.session_timeout {
        let why =
            format_args!("it must be less than broker.session.timeout.ms, {}", quorum.session_timeout.as_millis());
        return Err(given.invalid("broker.heartbeat.interval.ms", why));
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
    own_host && own_port
}

fn check_policies(config: &BrokerConfig) -> Result<(), ConfigError> {
    let given = &config.given;
    for guard in ["create.topic.policy.class.name", "alter.config.policy.class.name"] {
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
