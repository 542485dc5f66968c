use kafka_protocol::ResponseError;

use crate::storage::{ReadError, SequenceError, StorageError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartitionError {
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("there are fewer in-sync replicas than min.insync.replicas")]
    NotEnoughReplicas,
    #[error("the batch was stored, but there are now fewer in-sync replicas than min.insync.replicas")]
    NotEnoughReplicasAfterAppend,
    #[error("the in-sync replicas did not answer within the request's timeout")]
    TimedOut,
    #[error("an earlier batch of this producer may have been refused just now; send them again in order")]
    Overtaking,
    #[error("the new leader does not know the high watermark yet")]
    OffsetNotAvailable,
    #[error("the leader epoch is older than the partition's")]
    FencedEpoch,
    #[error("the leader epoch is newer than the partition's")]
    UnknownEpoch,
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("the batch has {size} bytes, and segment.bytes is {limit}")]
    LargerThanSegment { size: usize, limit: u64 },
    #[error("the transaction that the batch belongs to has ended")]
    TransactionEnded,
    #[error("the coordinator has not confirmed that the partition is in the transaction")]
    Unverified(ResponseError),
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl PartitionError {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::NotLeader | Self::Overtaking => ResponseError::NotLeaderOrFollower,
            Self::NotEnoughReplicas => ResponseError::NotEnoughReplicas,
            Self::NotEnoughReplicasAfterAppend => ResponseError::NotEnoughReplicasAfterAppend,
            Self::TimedOut => ResponseError::RequestTimedOut,
            Self::OffsetNotAvailable => ResponseError::OffsetNotAvailable,
            Self::FencedEpoch => ResponseError::FencedLeaderEpoch,
            Self::UnknownEpoch => ResponseError::UnknownLeaderEpoch,
            Self::OutOfRange => ResponseError::OffsetOutOfRange,
            Self::LargerThanSegment { .. } => ResponseError::RecordListTooLarge,
            Self::Sequence(SequenceError::OldEpoch { .. }) => ResponseError::InvalidProducerEpoch,
            Self::Sequence(SequenceError::OutOfOrder { .. }) => ResponseError::OutOfOrderSequenceNumber,
            Self::Sequence(SequenceError::OldCoordinator { .. }) => ResponseError::TransactionCoordinatorFenced,
            // Producers retry this, and some transaction will end.
            Self::Sequence(SequenceError::TooManyTransactions) => ResponseError::NotEnoughReplicas,
            Self::Sequence(SequenceError::OutsideTransaction) | Self::TransactionEnded => {
                ResponseError::InvalidTxnState
            }
            Self::Unverified(code) => *code,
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
