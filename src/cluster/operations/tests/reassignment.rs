use super::*;

impl Cluster {
    fn reassign(&mut self, replicas: Option<&[i32]>, allow_replication_factor_change: bool) -> Option<ResponseError> {
        let replicas = replicas.map(Vec::from);
        let request = Reassignment { topic: "t".into(), partition: 0, replicas, allow_replication_factor_change };
        error_of(self.run(|draft| draft.reassign(vec![request])))
    }

    fn move_to(&mut self, replicas: &[i32]) {
        assert_eq!(self.reassign(Some(replicas), true), None);
    }

    fn cancel(&mut self) -> Option<ResponseError> {
        self.reassign(None, true)
    }

    /// The partition's replicas, and those being added and removed.
    fn lists(&self) -> [&[i32]; 3] {
        [&self.partition().replicas, &self.partition().adding, &self.partition().removing]
    }
}

#[test]
fn old_replicas_go_when_all_new_ones_are_in_sync() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2], 2);
    cluster.move_to(&[3, 4, 2]);
    cluster.set_isr(&[0, 1, 2, 3]);
    assert_eq!(cluster.lists(), [&[3, 4, 2, 0, 1][..], &[3, 4], &[0, 1]]);
    assert_eq!((cluster.partition().leader, cluster.partition().leader_epoch), (0, 0));
    cluster.set_isr(&[0, 1, 2, 3, 4]);
    assert_eq!(cluster.lists(), [&[3, 4, 2][..], &[], &[]]);
    assert_eq!((cluster.state(), cluster.partition().leader_epoch), ((3, vec![2, 3, 4], vec![]), 1));
}

#[test]
fn reordering_and_shrinking_take_effect_at_once() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2], 2);
    cluster.move_to(&[2, 1, 0]);
    assert_eq!((cluster.partition().leader, cluster.partition().leader_epoch), (0, 0));
    cluster.move_to(&[0]);
    assert_eq!(cluster.lists(), [&[0][..], &[], &[]]);
    assert_eq!((cluster.state(), cluster.partition().leader_epoch), ((0, vec![0], vec![]), 1));
}

#[test]
fn it_waits_until_the_isr_that_remains_is_large_enough() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2], 2);
    cluster.set_isr(&[0, 1]);
    cluster.move_to(&[2, 3]);
    cluster.set_isr(&[0, 1, 3]);
    assert!(cluster.partition().is_reassigning());
    cluster.set(ConfigResource::Topic("t".into()), "min.insync.replicas", "1");
    assert_eq!((cluster.state(), cluster.lists()[0]), ((3, vec![3], vec![]), &[2, 3][..]));
}

#[test]
fn cancelling_goes_back_unless_that_loses_the_last_trusted_copy() {
    let mut cluster = Cluster::with_partition(&[0], 1);
    assert_eq!(cluster.cancel(), Some(NoReassignmentInProgress));
    cluster.move_to(&[1, 2]);
    cluster.set_isr(&[0, 1]);
    cluster.fence(&[0]);
    assert_eq!(cluster.cancel(), Some(InvalidReplicaAssignment));
    cluster.register(0);
    cluster.set_isr(&[0, 1]);
    assert_eq!(cluster.cancel(), None);
    assert_eq!((cluster.state(), cluster.lists()), ((0, vec![0], vec![]), [&[0][..], &[], &[]]));
}

#[test]
fn a_replacement_keeps_the_way_back_and_the_copies_that_have_caught_up() {
    let mut cluster = Cluster::with_partition(&[0], 1);
    cluster.move_to(&[1, 2]);
    cluster.set_isr(&[0, 1]);
    cluster.move_to(&[3]);
    assert_eq!(cluster.lists(), [&[3, 1, 0][..], &[3, 1], &[1, 0]]);
    assert_eq!(cluster.cancel(), None);
    assert_eq!(cluster.lists()[0], [0]);
}

#[test]
fn impossible_targets_are_refused() {
    let mut cluster = Cluster::with_partition(&[0, 1], 1);
    for target in [&[][..], &[1, 1], &[0, 9], &[-1]] {
        assert_eq!(cluster.reassign(Some(target), true), Some(InvalidReplicaAssignment), "{target:?}");
    }
    assert_eq!(cluster.reassign(Some(&[0, 1, 2]), false), Some(InvalidReplicationFactor));
    assert_eq!(cluster.partition().partition_epoch, 0);
    assert_eq!(cluster.reassign(Some(&[0, 2]), false), None);
    assert_eq!(cluster.reassign(Some(&[0, 3]), false), None);
}

#[test]
fn no_history_breaks_the_rules() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cluster = Cluster::with_partition(&[0, 1, 2], random.usize(1..4));
        for _ in 0..100 {
            let before = cluster.partition().clone();
            let mut some: Vec<i32> = (0..5).collect();
            random.shuffle(&mut some);
            some.truncate(random.usize(1..5));
            match random.u8(..8) {
                0 | 1 => cluster.move_to(&some),
                2 => _ = cluster.cancel(),
                3 => cluster.fence(&some[..1]),
                4 => cluster.register(some[0]),
                _ if before.leader == NO_LEADER => cluster.run(|draft| draft.unfence_broker(some[0])),
                _ => {
                    some.retain(|id| before.replicas.contains(id) && *id != before.leader);
                    cluster.set_isr(&[&[before.leader], &some[..]].concat());
                }
            }
            let now = cluster.partition();
            let all_listed = [&now.isr, &now.eligible, &now.adding, &now.removing];
            let min_isr = now.min_isr(cluster.image.topic("t").unwrap().config.min_insync_replicas);
            let rules = [
                all_listed.into_iter().flatten().all(|id| now.replicas.contains(id)),
                now.replicas.iter().any(|&id| now.is_trusted(id)),
                now.isr.iter().all(|&id| cluster.image.live_incarnation(id).is_some()),
                now.isr.contains(&now.leader) || (now.leader == NO_LEADER && now.isr.is_empty()),
                now.leader == before.leader || now.leader_epoch > before.leader_epoch,
                now.eligible.is_empty() || now.isr.len() < min_isr,
            ];
            assert_eq!(rules, [true; 6], "seed {seed}: {before:?} became {now:?}");
        }
    }
}
