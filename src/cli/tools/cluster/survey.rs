//! The brokers and partitions of a cluster, as one broker sees them.

use std::collections::BTreeMap;

use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, ListPartitionReassignmentsRequest};
use serde::Serialize;

use crate::cli::tools::wire::{Partition, TIMEOUT_MS};
use crate::client::{Cluster, Result, check, join_address};

const FIRST_VERSION_WITH_FENCED: i16 = 2;

pub struct Survey {
    pub cluster_id: String,
    /// Those that are registered.
    pub brokers: BTreeMap<i32, Broker>,
    pub partitions: BTreeMap<Partition, Placement>,
}

pub struct Broker {
    pub address: String,
    pub rack: Option<String>,
    pub fenced: bool,
}

#[derive(Default, Serialize)]
pub struct Placement {
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
    pub adding: Vec<i32>,
    pub removing: Vec<i32>,
}

impl Placement {
    pub fn is_moving(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// A replica that is being added is expected to be behind.
    pub fn is_under_replicated(&self) -> bool {
        self.replicas.iter().any(|replica| !self.in_sync.contains(replica) && !self.adding.contains(replica))
    }

    /// The replicas once any move is complete.
    pub fn target(&self) -> Vec<i32> {
        self.replicas.iter().copied().filter(|replica| !self.removing.contains(replica)).collect()
    }
}

impl Survey {
    pub fn take(cluster: &mut Cluster) -> Result<Self> {
        cluster.retry(Self::try_take)
    }

    fn try_take(cluster: &mut Cluster) -> Result<Self> {
        let broker = cluster.any()?;
        let with_fenced = broker.version::<DescribeClusterRequest>()? >= FIRST_VERSION_WITH_FENCED;
        let described = broker.call(&DescribeClusterRequest::default().with_include_fenced_brokers(with_fenced))?;
        check(described.error_code, || "cannot list the brokers".into())?;
        let brokers = described.brokers.iter().map(|broker| {
            let (address, rack) = (join_address(&broker.host, broker.port), broker.rack.as_deref().map(String::from));
            (broker.broker_id.0, Broker { address, rack, fenced: broker.is_fenced })
        });

        // Asked first: the other way round, a move that ends in between would pass for a larger set of replicas.
        let moves =
            broker.call(&ListPartitionReassignmentsRequest::default().with_topics(None).with_timeout_ms(TIMEOUT_MS))?;
        check(moves.error_code, || "cannot list the reassignments".into())?;
        let mut partitions = BTreeMap::new();
        for topic in cluster.metadata(None, false)?.topics {
            let name = topic.name.unwrap_or_default();
            partitions.extend(topic.partitions.iter().map(|found| {
                let leader = Some(found.leader_id.0).filter(|&leader| leader >= 0);
                let (replicas, in_sync) = (ids(&found.replica_nodes), ids(&found.isr_nodes));
                let placement = Placement { leader, replicas, in_sync, ..Placement::default() };
                (Partition::new(&name, found.partition_index), placement)
            }));
        }
        for topic in &moves.topics {
            for moving in &topic.partitions {
                if let Some(placement) = partitions.get_mut(&Partition::new(&topic.name, moving.partition_index)) {
                    placement.replicas = ids(&moving.replicas);
                    placement.adding = ids(&moving.adding_replicas);
                    placement.removing = ids(&moving.removing_replicas);
                }
            }
        }
        Ok(Self { cluster_id: described.cluster_id.to_string(), brokers: brokers.collect(), partitions })
    }

    pub fn is_live(&self, broker: i32) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| !broker.fenced)
    }

    pub fn replicas_on(&self, broker: i32) -> usize {
        self.partitions.values().filter(|placement| placement.replicas.contains(&broker)).count()
    }
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}
