//! Offsets that are committed in a transaction.
//!
//! The log may refuse these records and their markers, as it would any producer's. So here, unlike in other steps,
//! memory changes only after the append.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::commit::Commit;
use super::coordinator::{Groups, with_group};
use super::error_code;
use super::offsets::Committed;
use super::state::{Group, Membership};
use crate::coordinator::{MAX_STRING_BYTES, Name, Record};

/// The groups in which each producer has pending offsets.
#[derive(Default)]
pub struct OpenTransactions(BTreeMap<i64, BTreeSet<Name>>);

impl OpenTransactions {
    pub fn add<'a>(
        &mut self,
        groups: &mut BTreeMap<Name, Group>,
        producer_id: i64,
        group_id: &str,
        offsets: impl IntoIterator<Item = (&'a str, i32, Committed)>,
    ) {
        with_group(groups, group_id, |group| {
            self.0.entry(producer_id).or_default().insert(group.id().clone());
            for (topic, partition, committed) in offsets {
                group.offsets.pending.add(producer_id, topic, partition, committed);
            }
        });
    }

    pub fn end(&mut self, groups: &mut BTreeMap<Name, Group>, producer_id: i64, commit: bool) {
        for id in self.0.remove(&producer_id).unwrap_or_default() {
            with_group(groups, &id, |group| group.offsets.end_transaction(producer_id, commit));
        }
    }
}

impl Groups {
    /// `append` stores the records as one batch of the request's producer. An error stands for every partition.
    pub fn commit_in_transaction(
        &mut self,
        request: &TxnOffsetCommitRequest,
        append: impl FnOnce(&[Record]) -> Result<(), ResponseError>,
    ) -> Result<TxnOffsetCommitResponse, ResponseError> {
        self.admit_to_transaction(request)?;
        let (mut commit, mut response) = (Commit::new(&request.group_id, None), TxnOffsetCommitResponse::default());
        for topic in &request.topics {
            let partitions = topic.partitions.iter().map(|asked| {
                let position = (asked.committed_offset, asked.committed_leader_epoch);
                let metadata = asked.committed_metadata.as_deref();
                let result = commit.offer(&self.env, (&topic.name, asked.partition_index), position, metadata);
                let answer = TxnOffsetCommitResponsePartition::default().with_partition_index(asked.partition_index);
                answer.with_error_code(error_code(result))
            });
            let answer = TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone());
            response.topics.push(answer.with_partitions(partitions.collect()));
        }
        commit.check_size(&self.env)?;
        if !commit.records.is_empty() {
            self.make_room_for(&commit, true).map_err(|_| ResponseError::PolicyViolation)?;
            append(&commit.records)?;
            commit.note_topics(&mut self.committed_topics);
            self.open.add(&mut self.groups, request.producer_id.0, commit.group_id, commit.offsets);
        }
        Ok(response)
    }

    /// Called once the producer's marker is in the log.
    pub fn end_transaction(&mut self, producer_id: i64, commit: bool) {
        self.open.end(&mut self.groups, producer_id, commit);
    }

    fn admit_to_transaction(&self, request: &TxnOffsetCommitRequest) -> Result<(), ResponseError> {
        if request.group_id.len() > MAX_STRING_BYTES {
            return Err(ResponseError::InvalidGroupId);
        }
        let (member, instance, epoch) =
            (request.member_id.as_str(), request.group_instance_id.as_deref(), request.generation_id);
        match self.groups.get(request.group_id.as_str()) {
            // Requests before version 3 cannot say which member they are for.
            _ if epoch < 0 && member.is_empty() && instance.is_none() => Ok(()),
            group if epoch < 0 && group.is_none_or(Group::is_empty) => Ok(()),
            None => Err(ResponseError::IllegalGeneration),
            Some(group) => match &group.membership {
                Membership::Classic(group) => group.identify_in_generation(member, instance, epoch).map(drop),
                Membership::Consumer(group) => match group.check_epoch(member, epoch) {
                    Err(ResponseError::StaleMemberEpoch) => Err(ResponseError::IllegalGeneration),
                    result => result,
                },
            },
        }
    }
}
