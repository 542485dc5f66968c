//! Telling a client that has the wrong leader who the right one is (KIP-951).

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::handler::Context;
use crate::cluster::{Broker, Endpoint, Image, Topic};

/// The leaders that one response names.
#[derive(Default)]
pub struct Leaders(BTreeMap<i32, Arc<Broker>>);

impl Leaders {
    /// The id and epoch of the partition's leader, if `error` is one that knowing them cures.
    pub fn hint(
        &mut self,
        image: &Image,
        topic: Option<&Arc<Topic>>,
        partition: i32,
        error: i16,
    ) -> Option<(i32, i32)> {
        if ![ResponseError::NotLeaderOrFollower.code(), ResponseError::FencedLeaderEpoch.code()].contains(&error) {
            return None;
        }
        let info = topic?.partitions.get(usize::try_from(partition).ok()?)?;
        self.0.insert(info.leader, image.broker(info.leader)?.clone());
        Some((info.leader, info.leader_epoch))
    }

    pub fn endpoints<'a>(&'a self, cx: &'a Context) -> impl Iterator<Item = (&'a Broker, &'a Endpoint)> {
        self.0.values().filter_map(|broker| Some((&**broker, broker.endpoint(cx.listener())?)))
    }
}
