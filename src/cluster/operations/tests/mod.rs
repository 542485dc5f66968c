mod failover;
mod reassignment;
mod spread;
mod topics;

use kafka_protocol::ResponseError::{self, *};

use super::*;
use crate::cluster::tests::{new_topic, overrides};
use crate::cluster::{Broker, Refusal};
use crate::config::{self, Operation};
use crate::partition::{Incarnation, IsrChange, LogId, NO_LEADER, PartitionInfo, Wish};

struct Cluster {
    config: BrokerConfig,
    image: Image,
    random: fastrand::Rng,
}

impl Cluster {
    fn of(brokers: i32) -> Self {
        let config = config::load(None, &["node.id=0".into()]).unwrap().config;
        let mut cluster = Self { config, image: Image::default(), random: fastrand::Rng::with_seed(1) };
        cluster.run(|draft| draft.add(Record::ClusterId(Uuid::max())));
        (0..brokers).for_each(|id| cluster.register(id));
        cluster
    }

    fn run<R>(&mut self, operation: impl FnOnce(&mut Draft) -> R) -> R {
        let mut random = || Uuid::from_u128(self.random.u128(..));
        let mut draft = Draft::new(&self.image, &self.config, &mut random);
        let reply = operation(&mut draft);
        for record in draft.finish().0 {
            self.image.replay(record, &self.config).unwrap();
        }
        reply
    }

    /// Brokers 0 to 4, and topic "t" of one partition.
    fn with_partition(replicas: &[i32], min_isr: usize) -> Self {
        let mut cluster = Self::of(5);
        let overrides = overrides("min.insync.replicas", &min_isr.to_string());
        assert_eq!(cluster.create(NewTopic { overrides, ..laid_out(Layout::Assigned(vec![replicas.into()])) }), None);
        cluster
    }

    fn log(&self) -> LogId {
        LogId { topic: self.image.topic("t").unwrap().id, partition: 0 }
    }

    fn partition(&self) -> &PartitionInfo {
        self.image.partition(self.log()).unwrap().1
    }

    /// The partition's leader, ISR and eligible replicas.
    fn state(&self) -> (i32, Vec<i32>, Vec<i32>) {
        let sorted = |ids: &[i32]| Vec::from_iter(std::collections::BTreeSet::from_iter(ids.iter().copied()));
        (self.partition().leader, sorted(&self.partition().isr), sorted(&self.partition().eligible))
    }

    fn wish_for(&self, isr: &[i32]) -> IsrChange {
        let members = isr.iter().map(|&id| (id, self.image.broker(id).unwrap().incarnation)).collect();
        let min_isr = self.image.topic("t").unwrap().config.min_insync_replicas;
        let wish = Wish::Isr { members, min_isr };
        IsrChange { id: self.log(), partition_epoch: self.partition().partition_epoch, wish }
    }

    fn send(&mut self, from: i32, change: IsrChange) {
        let incarnation = self.image.broker(from).unwrap().incarnation;
        self.run(|draft| draft.change_isrs(from, incarnation, vec![change]));
    }

    fn set_isr(&mut self, isr: &[i32]) {
        self.send(self.partition().leader, self.wish_for(isr));
    }

    fn fence(&mut self, ids: &[i32]) {
        self.run(|draft| ids.iter().for_each(|&id| draft.fence_broker(id)));
    }

    fn register(&mut self, id: i32) {
        self.register_with(id, |_| {});
    }

    /// A clean restart on the same disk, unless `edit` says otherwise.
    fn register_with(&mut self, id: i32, edit: impl FnOnce(&mut Registration)) {
        let broker = Broker {
            id,
            rack: None,
            endpoints: Vec::new(),
            incarnation: Incarnation(self.random.u64(..)),
            shards: 1,
            directories: ["first".into()].into(),
            boot_id: String::new(),
            fenced: false,
        };
        let (present, damaged) = Default::default();
        let mut registration = Registration { broker, stopped_cleanly: true, present, damaged };
        edit(&mut registration);
        self.run(|draft| draft.register_broker(registration));
    }

    fn create(&mut self, topic: NewTopic) -> Option<ResponseError> {
        error_of(self.run(|draft| draft.create_topics(vec![topic])))
    }

    fn grow(&mut self, topic: &str, total: i32, assignments: Option<Vec<Vec<i32>>>) -> Option<ResponseError> {
        let request = NewPartitions { topic: topic.into(), total, assignments };
        error_of(self.run(|draft| draft.create_partitions(vec![request])))
    }

    fn delete(&mut self, topic: TopicRef) -> Option<ResponseError> {
        error_of(self.run(|draft| draft.delete_topics(vec![topic])))
    }

    fn set(&mut self, resource: ConfigResource, name: &str, value: &str) -> Option<ResponseError> {
        let edit = ConfigEdit { name: name.into(), operation: Operation::Set, value: Some(value.into()) };
        error_of(self.run(|draft| draft.alter_configs(vec![(resource, ConfigChange::Edit(vec![edit]))])))
    }
}

fn error_of<T>(mut results: Vec<Result<T, Refusal>>) -> Option<ResponseError> {
    results.pop().unwrap().err().map(|refusal| refusal.error)
}

fn laid_out(layout: Layout) -> NewTopic {
    NewTopic { layout, ..new_topic("t", 1) }
}
