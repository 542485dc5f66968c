//! The settings of the transaction coordinator.

use std::time::Duration;

use super::given::Given;

#[derive(Clone, Debug)]
pub struct TransactionConfig {
    pub max_timeout_ms: i32,
    pub timeout_check_interval: Duration,
    pub id_expiration_ms: i64,
    pub expiry_check_interval: Duration,
    /// Of all coordinators together. Each is started with its share.
    pub max_state_bytes: usize,
    pub verify_partitions: bool,
    pub topic_partitions: i32,
    pub topic_replication_factor: i16,
    pub topic_min_isr: i32,
    pub topic_segment_bytes: u64,
}

impl TransactionConfig {
    pub(super) fn new(given: &Given) -> Self {
        Self {
            max_timeout_ms: given.get("transaction.max.timeout.ms"),
            timeout_check_interval: given.millis("transaction.abort.timed.out.transaction.cleanup.interval.ms"),
            id_expiration_ms: given.get("transactional.id.expiration.ms"),
            expiry_check_interval: given.millis("transaction.remove.expired.transaction.cleanup.interval.ms"),
            max_state_bytes: given.get("transaction.state.max.bytes"),
            verify_partitions: given.get("transaction.partition.verification.enable"),
            topic_partitions: given.get("transaction.state.log.num.partitions"),
            topic_replication_factor: given.get("transaction.state.log.replication.factor"),
            topic_min_isr: given.get("transaction.state.log.min.isr"),
            topic_segment_bytes: given.get("transaction.state.log.segment.bytes"),
        }
    }
}
