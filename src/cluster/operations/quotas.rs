//! Changing clients' quotas.

use kafka_protocol::ResponseError::PolicyViolation;
use serde::{Deserialize, Serialize};

use super::Draft;
use crate::cluster::Refusal;
use crate::cluster::records::Record;
use crate::quota::{Direction, Entity, Rates};

// These bound the memory of an image, and the size of a snapshot.
const MAX_QUOTAS: usize = 50_000;
const MAX_QUOTA_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuotaChange {
    pub entity: Entity,
    /// `None` removes a rate. One that is not listed stays.
    pub rates: Vec<(Direction, Option<u64>)>,
}

impl Draft<'_> {
    pub fn alter_quota(&mut self, QuotaChange { entity, rates: changes }: QuotaChange) -> Result<(), Refusal> {
        let quotas = &self.image.quotas;
        let before = quotas.get(&entity);
        let mut rates = before;
        changes.into_iter().for_each(|(direction, rate)| rates[direction as usize] = rate);
        if rates == before {
            return Ok(());
        }
        let is_full = quotas.count() >= MAX_QUOTAS || quotas.text_bytes() + entity.text_bytes() > MAX_QUOTA_BYTES;
        if is_full && before == Rates::default() {
            let limit =
                format!("A cluster holds at most {MAX_QUOTAS} quotas, with {MAX_QUOTA_BYTES} bytes of names in all.");
            return Err(Refusal::new(PolicyViolation, limit));
        }
        self.add(Record::Quota { entity, rates });
        Ok(())
    }
}
