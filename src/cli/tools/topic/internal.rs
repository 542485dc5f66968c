//! `corelane topic list --internal`

use std::collections::BTreeMap;

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use serde::Serialize;

use super::describe::setting;
use super::list::Row;
use crate::cli::admin::{AdminAddress, compaction_status};
use crate::cli::tools::output::{self, bytes, optional};
use crate::cli::tools::wire::{Partition, topic_name};
use crate::client::{self, Cluster, check};
use crate::cluster::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

/// To a broker, Kafka Streams' topics are ordinary ones. Only their names tell. The last two serve foreign-key joins.
const STREAMS_SUFFIXES: [(&str, &str); 4] = [
    ("-changelog", "changelog"),
    ("-repartition", "repartition"),
    ("-subscription-registration-topic", "repartition"),
    ("-subscription-response-topic", "repartition"),
];

#[derive(Serialize)]
struct InternalRow {
    #[serde(flatten)]
    topic: Row,
    kind: &'static str,
    size_bytes: u64,
    cleanup_policy: Option<String>,
    /// Only for a compacted topic, and only from the admin listener.
    compaction: Option<Compaction>,
}

#[derive(Clone, Copy, Serialize)]
struct Compaction {
    dirty_bytes: u64,
    last_compacted_ms: Option<i64>,
}

fn kind(topic: &Row) -> Option<&'static str> {
    match topic.name.as_str() {
        OFFSETS_TOPIC => Some("offsets"),
        TRANSACTIONS_TOPIC => Some("transactions"),
        _ if topic.internal => Some("other"),
        name => STREAMS_SUFFIXES.iter().find(|(suffix, _)| name.ends_with(suffix)).map(|(_, kind)| *kind),
    }
}

pub fn list(cluster: &mut Cluster, all: Vec<Row>, admin: Option<&AdminAddress>, json: bool) -> anyhow::Result<()> {
    let topics: Vec<(&'static str, Row)> = all.into_iter().filter_map(|topic| Some((kind(&topic)?, topic))).collect();
    let sizes = sizes(cluster, topics.iter().map(|(_, topic)| topic))?;
    let mut rows = Vec::new();
    for (kind, topic) in topics {
        let cleanup_policy = setting(cluster, &topic.name, "cleanup.policy")?;
        let is_compacted = cleanup_policy.as_ref().is_some_and(|policy| policy.contains("compact"));
        let compaction = admin.filter(|_| is_compacted).map(|admin| compaction(admin, &topic.name)).transpose()?;
        let size_bytes = sizes.get(&topic.name).copied().unwrap_or(0);
        rows.push(InternalRow { topic, kind, size_bytes, cleanup_policy, compaction });
    }
    if json {
        return Ok(output::json(&rows)?);
    }
    let cells = |row: InternalRow| {
        [
            row.topic.name,
            row.kind.into(),
            row.topic.partitions.to_string(),
            row.topic.replication_factor.to_string(),
            bytes(row.size_bytes),
            optional(row.cleanup_policy),
            optional(row.compaction.map(|it| bytes(it.dirty_bytes))),
            output::time(row.compaction.and_then(|it| it.last_compacted_ms)),
        ]
    };
    let lacks_state = admin.is_none() && !rows.is_empty();
    let headings = ["TOPIC", "KIND", "PARTITIONS", "REPLICAS", "SIZE", "POLICY", "DIRTY", "LAST-COMPACTED"];
    output::table(headings, rows.into_iter().map(cells))?;
    if lacks_state {
        output::note("DIRTY and LAST-COMPACTED need --admin HOST:PORT");
    }
    Ok(())
}

/// The bytes of each topic, counting the largest live replica of each partition.
fn sizes<'a>(cluster: &mut Cluster, topics: impl Iterator<Item = &'a Row>) -> client::Result<BTreeMap<String, u64>> {
    let entry = |topic: &Row| {
        let indexes = (0..topic.partitions as i32).collect();
        DescribableLogDirTopic::default().with_topic(topic_name(&topic.name)).with_partitions(indexes)
    };
    let request = DescribeLogDirsRequest::default().with_topics(Some(topics.map(entry).collect()));
    let mut largest = BTreeMap::<Partition, i64>::new();
    cluster.retry(|cluster| {
        for node in cluster.node_ids()? {
            let response = cluster.node(node)?.call(&request)?;
            check(response.error_code, || format!("cannot read the sizes of the logs of broker {node}"))?;
            for topic in response.results.iter().flat_map(|directory| &directory.topics) {
                for log in &topic.partitions {
                    let size = largest.entry(Partition::new(&topic.name, log.partition_index)).or_default();
                    *size = log.partition_size.max(*size);
                }
            }
        }
        Ok(())
    })?;
    let mut sizes = BTreeMap::<String, u64>::new();
    for (partition, size) in largest {
        let sum = sizes.entry(partition.topic).or_default();
        *sum = sum.saturating_add(size.unsigned_abs());
    }
    Ok(sizes)
}

fn compaction(admin: &AdminAddress, topic: &str) -> anyhow::Result<Compaction> {
    let partitions = compaction_status(admin, topic)?.partitions;
    Ok(Compaction {
        dirty_bytes: partitions.iter().map(|it| it.dirty_bytes).sum(),
        last_compacted_ms: partitions.iter().filter_map(|it| it.last_cleaned_ms).max(),
    })
}
