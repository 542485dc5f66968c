//! The control batch that ends a producer's transaction in one partition.

use super::{BatchBuilder, BatchHeader, Codec, Records, ValidBatch};

const ABORT: u8 = 0;
const COMMIT: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Marker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub coordinator_epoch: i32,
    pub commit: bool,
}

impl Marker {
    pub fn to_batch(self, now_ms: i64) -> ValidBatch {
        // Both begin with a version of two bytes.
        let key = [0, 0, 0, if self.commit { COMMIT } else { ABORT }];
        let value = [&[0, 0][..], &self.coordinator_epoch.to_be_bytes()].concat();
        let mut builder = BatchBuilder::new(Codec::None).producer(self.producer_id, self.producer_epoch, -1).control();
        builder.push(now_ms, Some(&key), Some(&value), &[]);
        ValidBatch::trusted(builder.finish())
    }

    /// `None` for any other batch, whose `body` is then not looked at.
    #[inline]
    pub fn parse(header: &BatchHeader, body: &[u8]) -> Option<Self> {
        if !header.is_control() {
            return None;
        }
        let record = Records::new(*header, body).next()?.ok()?;
        let &[_, _, 0, kind @ (ABORT | COMMIT)] = record.key? else { return None };
        Some(Self {
            producer_id: header.producer_id,
            producer_epoch: header.producer_epoch,
            coordinator_epoch: i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?),
            commit: kind == COMMIT,
        })
    }
}
