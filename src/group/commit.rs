//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{OffsetFetchResponsePartitions, OffsetFetchResponseTopics};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, TopicName};
use uuid::Uuid;

use super::coordinator::{Groups, with_group};
use super::env::Env;
use super::offsets::Committed;
use super::records::Key;
use super::state::Membership;
use super::{check_group_id, error_code};
use crate::coordinator::{MAX_STRING_BYTES, Name, Record};

/// The offsets of one request that have passed the checks, and are not stored yet.
pub struct Commit<'a> {
    pub(super) group_id: &'a str,
    pub(super) offsets: Vec<(&'a str, i32, Committed)>,
    pub(super) records: Vec<Record>,
    expires_at: Option<i64>,
    size: usize,
}

impl<'a> Commit<'a> {
    pub(super) fn new(group_id: &'a str, expires_at: Option<i64>) -> Self {
        Self { group_id, offsets: Vec::new(), records: Vec::new(), expires_at, size: 0 }
    }

    pub(super) fn offer(
        &mut self,
        env: &Env,
        (topic, partition): (&'a str, i32),
        (offset, leader_epoch): (i64, i32),
        metadata: Option<&str>,
    ) -> Result<(), ResponseError> {
        self.check_size(env)?;
        let known = env.topics.find(topic).filter(|known| (0..known.partitions).contains(&partition));
        let known = known.ok_or(ResponseError::UnknownTopicOrPartition)?;
        if metadata.map_or(0, str::len) > env.config.offset_metadata_max_bytes.min(MAX_STRING_BYTES) {
            return Err(ResponseError::OffsetMetadataTooLarge);
        }
        let committed = Committed {
            offset,
            leader_epoch,
            metadata: metadata.map(Name::new).unwrap_or_default(),
            committed_at: env.now.unix_ms,
            expires_at: self.expires_at,
            topic_id: Some(known.id),
        };
        let record = committed.record(self.group_id, topic, partition);
        self.size += record.size();
        self.records.push(record);
        self.offsets.push((topic, partition, committed));
        Ok(())
    }

    pub(super) fn check_size(&self, env: &Env) -> Result<(), ResponseError> {
        if self.size <= env.max_batch_bytes { Ok(()) } else { Err(ResponseError::InvalidCommitOffsetSize) }
    }

    pub(super) fn note_topics(&self, committed_topics: &mut BTreeMap<Name, Uuid>) {
        for (topic, _, committed) in &self.offsets {
            if let Some(id) = committed.topic_id.filter(|_| !committed_topics.contains_key(*topic)) {
                committed_topics.insert(Name::new(topic), id);
            }
        }
    }
}

impl Groups {
    /// An error stands for every partition of the request.
    pub fn commit_offsets(
        &mut self,
        request: &OffsetCommitRequest,
        version: i16,
    ) -> Result<OffsetCommitResponse, ResponseError> {
        self.admit_commit(request, version)?;
        let (group_id, env) = (request.group_id.as_str(), &mut self.env);
        let expires_at =
            (request.retention_time_ms != -1).then(|| env.now.unix_ms.saturating_add(request.retention_time_ms));
        let (mut commit, mut response) = (Commit::new(group_id, expires_at), OffsetCommitResponse::default());
        for topic in &request.topics {
            let partitions = topic.partitions.iter().map(|asked| {
                let position = (asked.committed_offset, asked.committed_leader_epoch);
                let metadata = asked.committed_metadata.as_deref();
                let result = commit.offer(env, (&topic.name, asked.partition_index), position, metadata);
                let answer = OffsetCommitResponsePartition::default().with_partition_index(asked.partition_index);
                answer.with_error_code(error_code(result))
            });
            let answer = OffsetCommitResponseTopic::default().with_name(topic.name.clone());
            response.topics.push(answer.with_partitions(partitions.collect()));
        }
        commit.check_size(env)?;
        self.make_room_for(&commit, false).map_err(|_| ResponseError::PolicyViolation)?;
        commit.note_topics(&mut self.committed_topics);
        with_group(&mut self.groups, group_id, |group| {
            commit.offsets.into_iter().for_each(|(topic, index, offset)| group.offsets.insert(topic, index, offset));
        });
        commit.records.into_iter().for_each(|record| self.env.write(record));
        Ok(response)
    }

    fn admit_commit(&mut self, request: &OffsetCommitRequest, version: i16) -> Result<(), ResponseError> {
        // Unlike the requests about members, those about offsets have always allowed an empty group id.
        if request.group_id.len() > MAX_STRING_BYTES {
            return Err(ResponseError::InvalidGroupId);
        }
        let epoch = request.generation_id_or_member_epoch;
        match self.groups.get_mut(request.group_id.as_str()) {
            // From a tool, or from a consumer that assigns its own partitions.
            None if epoch < 0 => Ok(()),
            Some(group) if epoch < 0 && group.is_empty() => Ok(()),
            None if version >= 9 => Err(ResponseError::GroupIdNotFound),
            None => Err(ResponseError::IllegalGeneration),
            Some(group) => match &mut group.membership {
                Membership::Classic(group) => {
                    group.admit_commit(&request.member_id, request.group_instance_id.as_deref(), epoch, &mut self.env)
                }
                Membership::Consumer(group) => match group.check_epoch(&request.member_id, epoch) {
                    Ok(()) | Err(ResponseError::StaleMemberEpoch) if version < 9 => {
                        Err(ResponseError::UnsupportedVersion)
                    }
                    result => result,
                },
            },
        }
    }

    pub fn fetch_offsets(
        &self,
        request: &OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
        let group = self.groups.get(request.group_id.as_str());
        if let Some(Membership::Consumer(group)) = group.map(|group| &group.membership)
            && (request.member_id.is_some() || request.member_epoch >= 0)
        {
            group.check_epoch(request.member_id.as_deref().unwrap_or_default(), request.member_epoch)?;
        }
        let fetched = |topic: &str, index, committed| match require_stable
            && group.is_some_and(|group| group.offsets.pending.contains(topic, index))
        {
            true => fetched(index, None).with_error_code(ResponseError::UnstableOffsetCommit.code()),
            false => fetched(index, committed),
        };
        let answer =
            |name, partitions| OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions);
        let Some(topics) = &request.topics else {
            let all = group.into_iter().flat_map(|group| group.offsets.topics()).map(|(name, partitions)| {
                let partitions = partitions.iter().map(|(index, committed)| fetched(name, *index, Some(committed)));
                answer(TopicName(name.wire()), partitions.collect())
            });
            return Ok(all.collect());
        };
        // Asking for one partition over and over must not multiply its metadata.
        let mut answered = BTreeSet::new();
        let asked = topics.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().filter_map(|&index| {
                let committed = group.and_then(|group| group.offsets.get(&topic.name, index));
                let is_short = committed.is_none_or(|committed| committed.metadata.is_empty());
                (is_short || answered.insert((topic.name.as_str(), index)))
                    .then(|| fetched(&topic.name, index, committed))
            });
            answer(topic.name.clone(), partitions.collect())
        });
        Ok(asked.collect())
    }

    pub fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
    ) -> Result<Vec<OffsetDeleteResponseTopic>, ResponseError> {
        let (id, env) = (request.group_id.as_str(), &mut self.env);
        check_group_id(id)?;
        let group = self.groups.get_mut(id).ok_or(ResponseError::GroupIdNotFound)?;
        if matches!(&group.membership, Membership::Classic(group) if !group.is_empty() && !group.reads_topics()) {
            return Err(ResponseError::NonEmptyGroup);
        }
        let in_use = group.in_use(env);
        let topics = request.topics.iter().map(|topic| {
            let count = env.topics.find(&topic.name).map_or(0, |known| known.partitions);
            let partitions = topic.partitions.iter().map(|asked| {
                let partition = asked.partition_index;
                let result = if !(0..count).contains(&partition) {
                    Err(ResponseError::UnknownTopicOrPartition)
                } else if in_use.contains(&topic.name) {
                    Err(ResponseError::GroupSubscribedToTopic)
                } else {
                    if group.offsets.remove(&topic.name, partition) {
                        env.write(Key::Offset { topic: &topic.name, partition }.tombstone(id));
                        env.may_split_batch();
                    }
                    Ok(())
                };
                let answer = OffsetDeleteResponsePartition::default().with_partition_index(partition);
                answer.with_error_code(error_code(result))
            });
            OffsetDeleteResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        let topics = topics.collect();
        self.forget_if_blank(id);
        Ok(topics)
    }
}

fn fetched(partition: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(partition)
        .with_committed_offset(committed.map_or(-1, |committed| committed.offset))
        .with_committed_leader_epoch(committed.map_or(-1, |committed| committed.leader_epoch))
        .with_metadata(Some(committed.map(|committed| committed.metadata.wire()).unwrap_or_default()))
}
