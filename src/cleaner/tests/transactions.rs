//! What compaction does with transactions and their markers.

use super::rules::on_bench;
use super::{Bench, Situation, compacted};
use crate::config::TopicConfig;
use crate::record::BatchHeader;

impl Bench {
    fn write_in(&self, producer: i64, key: usize) {
        self.append(&[self.entry(key, Some(1))], u64::MAX, |header| super::make_transactional(header, producer));
    }

    async fn markers(&self) -> Vec<i64> {
        self.read().await.0.iter().filter(|header| header.is_control()).map(|header| header.base_offset).collect()
    }
}

#[test]
fn neither_an_aborted_nor_an_open_write_displaces_a_committed_one() {
    on_bench(async |bench| {
        for commit in [true, true, false] {
            bench.write_in(1, 0);
            bench.end_transaction(1, commit, u64::MAX);
        }
        bench.roll().await;
        bench.write_in(2, 0);
        bench.segment([1, 1], Some(1)).await;
        let config = compacted();
        bench.compact(&config).await.unwrap();
        let (headers, _) = bench.read().await;
        let with_records = headers.iter().filter(|header| header.record_count > 0 && !header.is_control());
        let left: Vec<_> = with_records.map(|header| (header.base_offset, header.is_transactional())).collect();
        assert_eq!(left, [(2, false), (6, true), (7, false), (8, false)]);
        assert_eq!(bench.log.aborted_in(0..9).overlapping(0..9).count(), 0);
        let situation = bench.situation(&config, i64::MAX);
        assert!(situation.reason(&situation.assess(), 0).contains("a transaction that began at offset 6"));
    });
}

#[test]
fn a_marker_waits_for_its_records_for_its_time_and_for_every_replica() {
    on_bench(async |bench| {
        for (key, commit) in [(0, true), (1, false), (2, true)] {
            bench.write_in(1, key);
            bench.end_transaction(1, commit, u64::MAX);
        }
        bench.segment([9], Some(1)).await;
        let config = TopicConfig { delete_retention_ms: 60_000, ..compacted() };
        for _ in 0..2 {
            bench.compact(&config).await.unwrap();
        }
        assert_eq!(bench.markers().await, [1, 3, 5]);

        bench.sleep_ms(60_000).await;
        let lagging = Situation { replicas_clean_below: 3, ..bench.situation(&config, i64::MAX) };
        bench.perform(lagging.assess().on_demand.unwrap(), super::ROOMY, Default::default()).await.unwrap();
        assert_eq!(bench.markers().await, [1, 3, 5]);

        bench.compact(&config).await.unwrap();
        assert_eq!(bench.markers().await, [1, 5]);
        assert!(bench.log.horizon() > 3, "a replica that has missed the marker must be able to tell");
        assert!(bench.read().await.0.iter().filter(|it| it.is_transactional()).all(BatchHeader::is_control));

        bench.segment([0, 2], Some(1)).await;
        for _ in 0..2 {
            bench.compact(&config).await.unwrap();
        }
        assert_eq!(bench.markers().await, [5], "only the producer's last stays, for its epoch");
    });
}
