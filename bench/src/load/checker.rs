//! Decides whether what was consumed is what was produced: whole, once, and in each producer's order.

use super::payload::Payload;
use crate::engine::Nanos;
use crate::topic::Mismatch;

/// Checks the records of one partition.
#[derive(Clone)]
pub struct Checker {
    partition: u32,
    next_offset: i64,
    /// How many records of each producer have been seen.
    seen: Vec<u64>,
}

impl Checker {
    pub fn new(partition: u32, first_offset: i64, producers: u32) -> Self {
        Self { partition, next_offset: first_offset, seen: vec![0; producers as usize] }
    }

    pub fn partition(&self) -> u32 {
        self.partition
    }

    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// Passes over records that are not this run's.
    pub fn skip_to(&mut self, offset: i64) {
        self.next_offset = self.next_offset.max(offset);
    }

    /// Takes the partition's next record, and says when it was due.
    pub fn accept(
        &mut self,
        payload: &Payload,
        offset: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<Nanos, Mismatch> {
        let partition = self.partition;
        let fault = |what: &str| Mismatch(format!("partition {partition}, offset {offset}: {what}"));
        if offset != self.next_offset {
            return Err(fault(&format!("offset {} should have come next", self.next_offset)));
        }
        let damaged = || fault("the record is damaged, or was not written here by this run");
        let stamp = payload.read(partition, key, value).ok_or_else(damaged)?;
        let seen = self.seen.get_mut(stamp.producer as usize).ok_or_else(damaged)?;
        let (producer, sequence, expected) = (stamp.producer, stamp.sequence, *seen as u32);
        match sequence.wrapping_sub(expected) as i32 {
            0 => {}
            ..0 => return Err(fault(&format!("record {sequence} of producer {producer} is duplicated"))),
            _ => {
                let what = format!("record {expected} of producer {producer} is lost or out of order: {sequence} came");
                return Err(fault(&what));
            }
        }
        *seen += 1;
        self.next_offset += 1;
        Ok(stamp.due)
    }

    /// Takes how many records each producer sent here, once no more are coming.
    pub fn finish(&self, produced: &[u64]) -> Result<(), Mismatch> {
        match (0..).zip(produced.iter().zip(&self.seen)).find(|(_, (sent, seen))| sent != seen) {
            None => Ok(()),
            Some((producer, (sent, seen))) => Err(Mismatch(format!(
                "partition {}: producer {producer} sent {sent} records and {seen} came back",
                self.partition
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::payload::Stamp;
    use super::*;

    const PARTITION: u32 = 1;
    const FIRST_OFFSET: i64 = 40;

    type Record = (Option<Vec<u8>>, Option<Vec<u8>>);

    fn payload(salt: u64) -> Payload {
        Payload::new(salt, 48, 2, 10)
    }

    /// Two producers' records, five each, interleaved.
    fn log_of(payload: &Payload, partition: u32) -> Vec<Record> {
        let record = |nth: u32| {
            let contents = payload.contents(partition, Stamp { producer: nth % 2, sequence: nth / 2, due: nth.into() });
            (contents.key.map(Vec::from), Some([&contents.stamp, contents.filler].concat()))
        };
        (0..10).map(record).collect()
    }

    fn verdict(tamper: impl FnOnce(&mut Vec<Record>)) -> Result<(), String> {
        let payload = payload(7);
        let mut log = log_of(&payload, PARTITION);
        tamper(&mut log);
        let mut checker = Checker::new(PARTITION, FIRST_OFFSET, 2);
        for (offset, (key, value)) in (FIRST_OFFSET..).zip(&log) {
            checker.accept(&payload, offset, key.as_deref(), value.as_deref()).map_err(|fault| fault.0)?;
        }
        checker.finish(&[5, 5]).map_err(|fault| fault.0)
    }

    #[test]
    fn a_faithful_log_passes_however_the_producers_interleave() {
        assert_eq!(verdict(|_| ()), Ok(()));
        assert_eq!(verdict(|log| log.swap(2, 3)), Ok(()));
    }

    #[test]
    fn any_lost_record_is_caught() {
        for lost in 0..10 {
            let fault = verdict(|log| drop(log.remove(lost))).unwrap_err();
            assert!(fault.contains(if lost < 8 { "lost" } else { "sent 5 records and 4 came back" }), "{fault}");
        }
    }

    #[test]
    fn any_duplicate_is_caught() {
        for original in 0..10 {
            for place in original + 1..=10 {
                assert!(verdict(|log| log.insert(place, log[original].clone())).unwrap_err().contains("duplicated"));
            }
        }
    }

    #[test]
    fn reordering_within_a_producer_is_caught() {
        for first in 0..8 {
            assert!(verdict(|log| log.swap(first, first + 2)).unwrap_err().contains("out of order"));
        }
    }

    #[test]
    fn every_flipped_bit_is_caught() {
        for bit in 0..48 * 8 {
            let fault = verdict(|log| log[4].1.as_mut().unwrap()[bit / 8] ^= 1 << (bit % 8)).unwrap_err();
            assert!(fault.contains("offset 44: the record is damaged"), "bit {bit}: {fault}");
        }
        for bit in 0..12 * 8 {
            assert!(verdict(|log| log[4].0.as_mut().unwrap()[bit / 8] ^= 1 << (bit % 8)).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn cut_empty_misplaced_and_stale_records_are_caught() {
        let tamperings: [fn(&mut Vec<Record>); 6] = [
            |log| log[0].1.as_mut().unwrap().truncate(47),
            |log| log[0].1.as_mut().unwrap().truncate(3),
            |log| log[0].1 = None,
            |log| log[0].0 = None,
            |log| *log = log_of(&payload(7), PARTITION - 1),
            |log| *log = log_of(&payload(8), PARTITION),
        ];
        for tamper in tamperings {
            assert!(verdict(tamper).unwrap_err().contains("damaged"));
        }
    }

    #[test]
    fn a_gap_in_the_offsets_is_caught() {
        let payload = payload(7);
        let (key, value) = &log_of(&payload, PARTITION)[0];
        let fault = Checker::new(PARTITION, 0, 2).accept(&payload, 1, key.as_deref(), value.as_deref()).unwrap_err();
        assert_eq!(fault.0, "partition 1, offset 1: offset 0 should have come next");
    }
}
