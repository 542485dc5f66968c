//! What a broker tells the controller about itself.

use super::recovery::Inventory;
use crate::broker::Node;
use crate::cluster::{Broker, Endpoint, Registration};
use crate::storage::DataDirectories;

pub fn registration(node: &Node, directories: &DataDirectories, (present, damaged): Inventory) -> Registration {
    let config = &node.config;
    let endpoints = config.listeners.iter().map(|listener| Endpoint {
        listener: listener.name.clone(),
        host: listener.advertised_host.clone(),
        port: listener.advertised_port,
    });
    let broker = Broker {
        id: config.node_id,
        rack: config.rack.clone(),
        endpoints: endpoints.collect(),
        incarnation: node.controller.incarnation(),
        shards: node.mailboxes.len(),
        directories: directories.ids(&config.log_dirs),
        boot_id: boot_id(),
        fenced: false,
    };
    Registration { broker, stopped_cleanly: directories.stopped_cleanly(), present, damaged }
}

/// Where the kernel does not tell, every start counts as following a reboot.
fn boot_id() -> String {
    let told = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    told.map_or_else(|_| uuid::Uuid::new_v4().to_string(), |id| id.trim().into())
}
