//! Consumer lag. A group's coordinator reports it, having asked the partitions' leaders where they are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use rustc_hash::FxHashMap;
use tokio::time::timeout;

use super::source::Source;
use crate::broker::{Node, ShardReport};
use crate::cluster::Image;
use crate::group::Position;
use crate::metrics::Exposition;
use crate::partition::{LogId, NO_LEADER};

const MAX_PARTITION_SERIES: usize = 10_000;
const MAX_TOPIC_SERIES: usize = 2000;
const PATIENCE: Duration = Duration::from_secs(2);

/// Returns what was left out, by kind.
pub async fn write(
    out: &mut Exposition,
    node: &Node,
    image: &Image,
    shards: &[Source<ShardReport>],
) -> [(&'static str, usize); 3] {
    // Old offsets against new high watermarks would show a lag that is not there.
    let reports: Vec<_> = shards.iter().filter(|it| it.is_responsive()).filter_map(Source::latest).collect();
    let positions = || reports.iter().flat_map(|report| &report.positions);
    let ends = match reports.first() {
        Some(report) => high_watermarks(node, report.index, image, positions()).await,
        None => FxHashMap::default(),
    };
    let (mut partitions, mut topics, mut unknown) = (Vec::new(), BTreeMap::<_, i64>::new(), 0);
    for Position { group, id, offset } in positions() {
        let Some(topic) = image.topic_by_id(id.topic) else { continue };
        let Some(end) = ends.get(id) else {
            unknown += 1;
            continue;
        };
        let (names, lag) = ((&**group, &*topic.name), (end - offset).max(0));
        *topics.entry(names).or_default() += lag;
        partitions.push((Reverse(lag), names, id.partition));
    }
    let mut topics: Vec<_> = topics.into_iter().map(|(names, lag)| (Reverse(lag), names)).collect();
    let omitted = [
        ("group_topics", keep_first(&mut topics, MAX_TOPIC_SERIES)),
        ("group_partitions", keep_first(&mut partitions, MAX_PARTITION_SERIES)),
        ("groups", reports.iter().map(|report| report.groups_omitted).sum()),
    ];
    out.gauge("corelane_group_topic_lag_records", "A group's lag, summed over the partitions of a topic.");
    for (Reverse(lag), (group, topic)) in topics {
        out.sample(&[("group", group), ("topic", topic)], lag);
    }
    out.gauge("corelane_group_partition_lag_records", "The high watermark, less the group's committed offset.");
    for (Reverse(lag), (group, topic), partition) in partitions {
        out.sample(&[("group", group), ("topic", topic), ("partition", &partition.to_string())], lag);
    }
    out.gauge("corelane_group_unknown_lags", "Committed offsets whose partition has no leader that answered.");
    out.value(unknown);
    omitted
}

/// Returns how many were dropped.
fn keep_first<T: Ord>(series: &mut Vec<T>, limit: usize) -> usize {
    let excess = series.len().saturating_sub(limit);
    if excess > 0 {
        series.select_nth_unstable(limit);
        series.truncate(limit);
    }
    series.sort_unstable();
    excess
}

async fn high_watermarks(
    node: &Node,
    asking_shard: usize,
    image: &Image,
    positions: impl Iterator<Item = &Position>,
) -> FxHashMap<LogId, i64> {
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for id in positions.map(|position| position.id).collect::<BTreeSet<_>>() {
        if let Some((_, info)) = image.partition(id).filter(|(_, info)| info.leader != NO_LEADER) {
            by_leader.entry(info.leader).or_default().push(id);
        }
    }
    let asked = by_leader.into_iter().map(|(leader, ids)| {
        timeout(PATIENCE, node.on_shard(asking_shard, move |shard| shard.high_watermarks(leader, ids)))
    });
    join_all(asked).await.into_iter().flatten().flatten().collect()
}
