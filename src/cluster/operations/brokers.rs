//! Brokers coming and going, and what that means for their partitions.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::BrokerIdNotRegistered;
use serde::{Deserialize, Serialize};

use super::{Draft, isr};
use crate::cluster::records::Record;
use crate::cluster::{Broker, Refusal};
use crate::partition::LogId;

/// A broker that has recovered its logs, and is ready to serve.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub broker: Broker,
    /// Whether its last life ended with everything synced.
    pub stopped_cleanly: bool,
    /// The logs that it has found, in the directories that its last life had too.
    pub present: BTreeSet<LogId>,
    /// Those of them that lack files or bytes.
    pub damaged: BTreeSet<LogId>,
}

impl Draft<'_> {
    /// The caller has made sure that no other process is alive under this id. Repeating it changes nothing.
    pub fn register_broker(&mut self, registration: Registration) {
        let Registration { broker, stopped_cleanly, present, damaged } = registration;
        let (id, former) = (broker.id, self.image.broker(broker.id).cloned());
        if former.as_ref().is_some_and(|former| former.incarnation == broker.incarnation) {
            return;
        }
        let kept_its_disks = former.as_ref().is_some_and(|former| former.directories.is_subset(&broker.directories));
        let lost_power = !stopped_cleanly && former.is_none_or(|former| former.boot_id != broker.boot_id);
        self.add(Record::Broker(Broker { fenced: false, ..broker }));
        self.change_partitions_of(id, |image, topic, log, partition| {
            // With nobody to repair it from, a lone replica is taken as it is.
            if partition.replicas != [id] {
                let is_last = !partition.replicas.iter().any(|&other| other != id && partition.is_trusted(other));
                let is_lost = !kept_its_disks && !present.contains(&log);
                let has_holes = damaged.contains(&log) || (lost_power && topic.config.write_caching);
                if is_lost && is_last && partition.is_trusted(id) {
                    tracing::error!(
                        "broker {id} has lost the last in-sync copy of {}-{}; only an unclean election can give it a \
                         leader now",
                        topic.name,
                        log.partition
                    );
                }
                if is_lost || (has_holes && !is_last) {
                    isr::distrust(partition, id);
                } else {
                    isr::step_out(partition, id, topic.config.min_insync_replicas);
                }
            }
            isr::fill_vacancy(image, topic, partition);
        });
        // It may have lost the end of its logs, so it leads only in new epochs.
        self.add(Record::NewLeaderEpochs { leader: id });
    }

    /// Takes the broker's leaderships and its places in ISRs away.
    pub fn fence_broker(&mut self, id: i32) {
        if self.set_fenced(id, true) {
            self.change_partitions_of(id, |image, topic, _, partition| {
                isr::step_out(partition, id, topic.config.min_insync_replicas);
                isr::fill_vacancy(image, topic, partition);
            });
        }
    }

    /// For the same incarnation, which was only silent.
    pub fn unfence_broker(&mut self, id: i32) {
        if self.set_fenced(id, false) {
            self.change_partitions_of(id, |image, topic, _, partition| isr::fill_vacancy(image, topic, partition));
        }
    }

    /// Its replicas stay assigned to it, as in Kafka, and it may register again.
    pub fn unregister_broker(&mut self, id: i32) -> Result<(), Refusal> {
        if self.image.broker(id).is_none() {
            return Err(Refusal::new(BrokerIdNotRegistered, format!("Broker {id} is not registered.")));
        }
        self.fence_broker(id);
        self.add(Record::RemoveBroker { id });
        Ok(())
    }

    fn set_fenced(&mut self, id: i32, fenced: bool) -> bool {
        let broker = self.image.broker(id).filter(|broker| broker.fenced != fenced).cloned();
        broker.map(|broker| self.add(Record::Broker(Broker { fenced, ..Broker::clone(&broker) }))).is_some()
    }
}
