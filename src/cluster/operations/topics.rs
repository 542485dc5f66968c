//! Creating, growing and deleting topics.

use std::sync::Arc;

use kafka_protocol::ResponseError::*;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::names::{check_directory_name, validate_topic_name};
use super::spread::Spreader;
use super::{ConfigChange, Draft, placement, reassignment};
use crate::cluster::records::Record;
use crate::cluster::{Image, PartitionInfo, Refusal, Topic};
use crate::config::Overrides;

/// Kafka keeps its own metadata under this name, and tools treat it so.
const RESERVED_NAME: &str = "__cluster_metadata";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    pub layout: Layout,
    pub overrides: Overrides,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Layout {
    Spread {
        partitions: i32,
        replication_factor: i16,
    },
    /// The replicas of each partition, the leader first.
    Assigned(Vec<Vec<i32>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewPartitions {
    pub topic: String,
    /// With those that the topic has already.
    pub total: i32,
    /// The replicas of each new partition, unless the controller is to choose.
    pub assignments: Option<Vec<Vec<i32>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TopicRef {
    Name(String),
    Id(Uuid),
}

impl TopicRef {
    pub fn find<'a>(&self, image: &'a Image) -> Result<&'a Arc<Topic>, Refusal> {
        match self {
            Self::Name(name) => image.existing_topic(name),
            Self::Id(id) => image.topic_by_id(*id).ok_or_else(|| Refusal::new(UnknownTopicId, "No topic has this id.")),
        }
    }
}

impl Layout {
    fn partition_count(&self) -> usize {
        match self {
            Self::Spread { partitions, .. } => usize::try_from(*partitions).unwrap_or(0),
            Self::Assigned(assignments) => assignments.len(),
        }
    }

    fn place(&self, image: &Image, spreader: &mut Spreader, topic: &str) -> Result<Vec<PartitionInfo>, Refusal> {
        match *self {
            Self::Spread { replication_factor: factor @ ..=0, .. } => Err(Refusal::new(
                InvalidReplicationFactor,
                format!("The replication factor is {factor}, not 1 or more."),
            )),
            _ if self.partition_count() == 0 => {
                Err(Refusal::new(InvalidPartitions, "The number of partitions must be 1 or more."))
            }
            Self::Spread { replication_factor, .. } => {
                placement::spread(image, spreader, (topic, &[]), self.partition_count(), replication_factor as usize)
            }
            Self::Assigned(ref all) => all.iter().map(|one| placement::assigned(image, one, all[0].len())).collect(),
        }
    }
}

impl Draft<'_> {
    pub fn create_topics(&mut self, topics: Vec<NewTopic>) -> Vec<Result<Arc<Topic>, Refusal>> {
        let fits = placement::check_request_size(topics.iter().map(|topic| topic.layout.partition_count()));
        let spreader = &mut Spreader::new(&self.image);
        topics.into_iter().map(|topic| fits.clone().and_then(|()| self.create_topic(topic, spreader))).collect()
    }

    fn create_topic(&mut self, topic: NewTopic, spreader: &mut Spreader) -> Result<Arc<Topic>, Refusal> {
        let NewTopic { name, layout, overrides } = topic;
        validate_topic_name(&name)?;
        if name == RESERVED_NAME {
            return Err(Refusal::new(InvalidRequest, format!("The name {RESERVED_NAME} is reserved.")));
        }
        if self.image.topic(&name).is_some() {
            // Scripts match these words.
            return Err(Refusal::new(TopicAlreadyExists, format!("Topic '{name}' already exists.")));
        }
        if let Some(other) = self.image.colliding_topic(&name) {
            let problem =
                format!("Topic '{name}' collides with '{other}': names must differ in more than '.' and '_'.");
            return Err(Refusal::new(InvalidTopicException, problem));
        }
        let overrides = self.topic_overrides_after(&name, ConfigChange::Replace(overrides), &Overrides::new())?;
        placement::check_room(&self.image, layout.partition_count())?;
        check_directory_name(&name, layout.partition_count())?;
        let partitions = layout.place(&self.image, spreader, &name)?;
        let id = self.new_id();
        self.add(Record::Topic { id, name, partitions, overrides });
        TopicRef::Id(id).find(&self.image).cloned()
    }

    pub fn create_partitions(&mut self, requests: Vec<NewPartitions>) -> Vec<Result<(), Refusal>> {
        let fits = placement::check_request_size(requests.iter().filter_map(|request| {
            usize::try_from(request.total).ok()?.checked_sub(self.image.topic(&request.topic)?.partitions.len())
        }));
        let spreader = &mut Spreader::new(&self.image);
        requests.into_iter().map(|request| fits.clone().and_then(|()| self.grow_topic(request, spreader))).collect()
    }

    fn grow_topic(&mut self, request: NewPartitions, spreader: &mut Spreader) -> Result<(), Refusal> {
        let topic = self.image.existing_topic(&request.topic)?;
        if topic.is_internal() {
            let problem =
                format!("Topic '{}' cannot grow: its keys are placed by its number of partitions.", topic.name);
            return Err(Refusal::new(kafka_protocol::ResponseError::InvalidRequest, problem));
        }
        let (present, total) = (topic.partitions.len(), usize::try_from(request.total).unwrap_or(0));
        if total <= present {
            let (name, total) = (&topic.name, request.total);
            let problem = format!("Topic '{name}' already has {present} partition(s), so {total} would add none.");
            return Err(Refusal::new(InvalidPartitions, problem));
        }
        let (added, replication_factor) = (total - present, reassignment::replication_factor(&topic.partitions[0]));
        placement::check_room(&self.image, added)?;
        check_directory_name(&topic.name, total)?;
        let partitions = match request.assignments {
            None => {
                placement::spread(&self.image, spreader, (&topic.name, &topic.partitions), added, replication_factor)?
            }
            Some(all) if all.len() == added => {
                let checked = all.iter().map(|one| placement::assigned(&self.image, one, replication_factor));
                checked.collect::<Result<_, _>>()?
            }
            Some(all) => {
                let problem = format!("{added} partition(s) are to be added, but {} are assigned.", all.len());
                return Err(Refusal::new(InvalidReplicaAssignment, problem));
            }
        };
        self.add(Record::AddPartitions { id: topic.id, partitions });
        Ok(())
    }

    /// Returns each topic as it was.
    pub fn delete_topics(&mut self, topics: Vec<TopicRef>) -> Vec<Result<Arc<Topic>, Refusal>> {
        let delete = |topic: TopicRef| {
            let topic = topic.find(&self.image)?.clone();
            self.add(Record::RemoveTopic { id: topic.id });
            Ok(topic)
        };
        topics.into_iter().map(delete).collect()
    }
}
