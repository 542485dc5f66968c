//! How a broker opens a channel to another: by one request, under an API key that Kafka does not use.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Channel, Replication};
use crate::cluster::Image;
use crate::partition::Incarnation;
use crate::runtime::timeout;

pub const HELLO_KEY: i16 = 32_000;
/// Of all that follows on the channel.
const VERSION: i16 = 0;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Following the partitions of that shard.
    Follow {
        shard: usize,
    },
    Ask,
}

/// Only brokers and controllers learn incarnations, so a client cannot make up a hello.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub broker: i32,
    pub incarnation: Incarnation,
    pub purpose: Purpose,
}

impl Hello {
    /// `request` begins with the API key.
    pub fn parse(request: &[u8]) -> Result<Self, String> {
        match request.split_first_chunk() {
            Some((&[_, _, high, low], _)) if i16::from_be_bytes([high, low]) != VERSION => {
                Err("it is a broker of a release that this one cannot work with".into())
            }
            rest => {
                rest.and_then(|(_, rest)| postcard::from_bytes(rest).ok()).ok_or("its greeting is malformed".into())
            }
        }
    }

    pub fn is_registered(&self, image: &Image) -> bool {
        image.broker(self.broker).is_some_and(|broker| broker.incarnation == self.incarnation)
    }

    fn encode(&self) -> Vec<u8> {
        let request = [HELLO_KEY.to_be_bytes(), VERSION.to_be_bytes()].concat();
        let request = postcard::to_extend(self, request).expect("a hello can be encoded");
        [&(request.len() as u32).to_be_bytes()[..], &request].concat()
    }
}

impl Channel {
    /// The first thing that the broker which was greeted says.
    pub async fn welcome(&self) -> io::Result<()> {
        self.send(&(), Vec::new()).await
    }
}

impl Replication {
    /// The caller sends nothing before it has read the welcome, since until then the other side expects requests.
    pub async fn greet(&self, broker: i32, purpose: Purpose) -> io::Result<Channel> {
        let listener = &self.config.replication.listener;
        let endpoint = self.image.borrow().broker(broker).and_then(|broker| broker.endpoint(listener).cloned());
        let endpoint = endpoint.ok_or_else(|| {
            io::Error::other(format!("it has no listener {listener}, which is inter.broker.listener.name here"))
        })?;
        let hello = Hello { broker: self.config.node_id, incarnation: self.controller.incarnation(), purpose };
        let security = self.config.transport.to_brokers.as_ref().map_err(|why| io::Error::other(why.clone()))?;
        let opening = async {
            let channel = Box::pin(Channel::connect(&endpoint.host, endpoint.port, security)).await?;
            channel.send_raw([hello.encode().into()].into()).await?;
            Ok(channel)
        };
        let opened: io::Result<_> = timeout(PATIENCE, opening).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        opened.map_err(|error| io::Error::other(format!("{}:{}: {error}", endpoint.host, endpoint.port)))
    }
}
