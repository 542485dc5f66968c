//! Another broker's greeting, after which the connection is no longer one of requests and responses.

use super::handler::Client;
use crate::cluster::Image;
use crate::net::Close;
use crate::replication::{Hello, Purpose};
use crate::security::acl::{Operation, Resource};

pub fn greeted(client: &Client, request: &[u8]) -> Close {
    let (shard, node) = (&client.shard, client.shard.node.clone());
    let permits = |image: &Image| {
        let (caller, what) = (client.caller.borrow(), "a broker's greeting");
        image.permits(&node.config, &caller, Operation::ClusterAction, Resource::CLUSTER, what)
    };
    if !shard.with_image(permits) {
        return Close::Quietly;
    }
    let hello = match Hello::parse(request) {
        Ok(hello) => hello,
        Err(why) => return Close::Because(why),
    };
    let owner = match hello.purpose {
        Purpose::Follow { shard } => shard,
        Purpose::Ask => shard.index,
    };
    // Either side's metadata may be a moment behind, so this is no reason for a warning.
    if !shard.with_image(|image| hello.is_registered(image)) || owner >= node.mailboxes.len() {
        return Close::Quietly;
    }
    Close::HandOver(Box::new(move |stream| drop(node.on_shard(owner, move |shard| shard.serve_peer(stream, hello)))))
}
