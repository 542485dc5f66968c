use kafka_protocol::ResponseError;

use crate::storage::{ReadError, SequenceError, StorageError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartitionError {
    #[error("the partition does not exist")]
    Unknown,
    #[error("the leader epoch is older than the partition's")]
    FencedEpoch,
    #[error("the leader epoch is newer than the partition's")]
    UnknownEpoch,
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("the batch has {size} bytes, and segment.bytes is {limit}")]
    LargerThanSegment { size: usize, limit: u64 },
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl PartitionError {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::Unknown => ResponseError::UnknownTopicOrPartition,
            Self::FencedEpoch => ResponseError::FencedLeaderEpoch,
            Self::UnknownEpoch => ResponseError::UnknownLeaderEpoch,
            Self::OutOfRange => ResponseError::OffsetOutOfRange,
            Self::LargerThanSegment { .. } => ResponseError::RecordListTooLarge,
            Self::Sequence(SequenceError::OldEpoch { .. }) => ResponseError::InvalidProducerEpoch,
            Self::Sequence(SequenceError::OutOfOrder { .. }) => ResponseError::OutOfOrderSequenceNumber,
            Self::Storage(StorageError::Closed) => ResponseError::NotLeaderOrFollower,
            Self::Storage(StorageError::Damaged { .. }) => ResponseError::CorruptMessage,
            Self::Storage(_) => ResponseError::KafkaStorageError,
        }
    }
}

impl From<ReadError> for PartitionError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::OutOfRange => Self::OutOfRange,
            ReadError::Storage(error) => Self::Storage(error),
        }
    }
}
