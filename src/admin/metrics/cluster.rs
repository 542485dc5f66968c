//! The health of partitions and brokers, as this node's metadata has it.

use crate::cluster::{Image, PartitionInfo, Topic};
use crate::config::BrokerConfig;
use crate::metrics::Exposition;
use crate::partition::NO_LEADER;

pub fn write(out: &mut Exposition, config: &BrokerConfig, image: &Image, is_active_controller: bool) {
    let node_id = config.node_id;
    out.gauge("corelane_node_info", "Always 1.");
    out.sample(&[("cluster_id", image.cluster_id()), ("node_id", &node_id.to_string())], 1);
    out.gauge("corelane_active_controller", "1 on the active controller.").value(u8::from(is_active_controller));
    let fenced = image.brokers().filter(|broker| broker.fenced).count();
    out.gauge("corelane_cluster_brokers", "Registered brokers.");
    out.by("state", [("live", image.brokers().count() - fenced), ("fenced", fenced)]);

    let count = |is_one: &dyn Fn(&Topic, &PartitionInfo) -> bool| {
        image.partitions().filter(|(topic, _, info)| is_one(topic, info)).count()
    };
    out.gauge("corelane_cluster_topics", "Topics in the cluster.").value(image.topics().count());
    out.gauge("corelane_cluster_partitions", "Partitions in the cluster.").value(count(&|_, _| true));
    out.gauge("corelane_cluster_offline_partitions", "Partitions in the cluster that have no leader.");
    out.value(count(&|_, info| info.leader == NO_LEADER));
    if !config.quorum.is_broker {
        return;
    }
    out.gauge("corelane_replicas", "Partitions that this broker has a copy of.");
    out.value(count(&|_, info| info.replicas.contains(&node_id)));
    out.gauge("corelane_led_partitions", "Partitions that this broker leads.");
    out.value(count(&|_, info| info.leader == node_id));
    out.gauge("corelane_under_replicated_partitions", "Led partitions with a replica out of sync.");
    out.value(count(&|_, info| info.leader == node_id && info.isr.len() < info.replicas.len() - info.adding.len()));
    out.gauge("corelane_under_min_isr_partitions", "Led partitions that refuse acks=all for lack of replicas.");
    out.value(count(&|topic, info| {
        info.leader == node_id && info.isr.len() < info.min_isr(topic.config.min_insync_replicas)
    }));
}
