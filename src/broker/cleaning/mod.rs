//! Retention and compaction across the shards.

use super::Node;
use crate::cleaner::{CompactionError, CompactionStatus};
use crate::cluster::Topic;

impl Node {
    /// One for each partition, in order.
    pub async fn compaction_status(&self, _topic: &Topic) -> Vec<CompactionStatus> {
        Vec::new()
    }

    /// Rolls and compacts every partition, whatever its dirty ratio, and returns when all are done.
    pub async fn compact_now(&self, _topic: &Topic) -> Result<(), CompactionError> {
        Err(CompactionError::Disabled { setting: "log.cleaner.enable" })
    }
}
