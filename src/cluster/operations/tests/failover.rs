use super::*;

impl Cluster {
    fn wipe(&mut self, id: i32) {
        self.register_with(id, |back| back.broker.directories = ["second".into()].into());
    }

    fn elect(&mut self, election: Election) -> Option<ResponseError> {
        let results = self.run(|draft| draft.elect_leaders(election, Some(vec![("t".into(), 0)])));
        error_of(results.into_iter().map(|(_, result)| result).collect())
    }
}

#[test]
fn a_fenced_leader_is_replaced_and_returns_only_once_in_sync() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2], 2);
    assert_eq!(cluster.elect(Election::Preferred), Some(ElectionNotNeeded));
    cluster.fence(&[0]);
    assert_eq!((cluster.state(), cluster.partition().leader_epoch), ((1, vec![1, 2], vec![]), 1));
    cluster.register(0);
    cluster.run(|draft| draft.restore_preferred_leaders());
    assert_eq!(cluster.elect(Election::Preferred), Some(PreferredLeaderNotAvailable));
    cluster.set_isr(&[0, 1, 2]);
    assert_eq!(cluster.partition().leader, 1);
    cluster.run(|draft| draft.restore_preferred_leaders());
    assert_eq!((cluster.partition().leader, cluster.partition().leader_epoch), (0, 2));
}

#[test]
fn only_those_that_left_an_isr_below_its_minimum_may_lead() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2], 2);
    cluster.fence(&[0, 1, 2]);
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![1, 2]));
    cluster.register(0);
    assert_eq!(cluster.partition().leader, NO_LEADER);
    cluster.run(|draft| draft.unfence_broker(1));
    assert_eq!(cluster.state(), (1, vec![1], vec![2]));
    cluster.set_isr(&[0, 1]);
    assert_eq!(cluster.state(), (1, vec![0, 1], vec![]));
}

#[test]
fn a_wiped_disk_is_not_trusted_even_as_the_last() {
    let mut cluster = Cluster::with_partition(&[0, 1], 2);
    cluster.wipe(0);
    assert_eq!(cluster.state(), (1, vec![1], vec![]));
    cluster.wipe(1);
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![]));
    assert_eq!(cluster.elect(Election::Unclean), None);
    assert_eq!(cluster.state(), (0, vec![0], vec![]));
}

#[test]
fn a_log_that_survived_the_change_of_another_disk_stays_eligible() {
    let mut cluster = Cluster::with_partition(&[0, 1], 2);
    let present = [cluster.log()].into();
    cluster.register_with(0, |back| (back.broker.directories, back.present) = (["second".into()].into(), present));
    assert_eq!(cluster.state(), (1, vec![1], vec![0]));
}

#[test]
fn a_damaged_log_is_trusted_only_as_the_last() {
    let mut cluster = Cluster::with_partition(&[0, 1], 2);
    let log = cluster.log();
    cluster.fence(&[0, 1]);
    cluster.register_with(0, |back| back.damaged = [log].into());
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![1]));
    cluster.register_with(1, |back| back.damaged = [log].into());
    assert_eq!(cluster.state(), (1, vec![1], vec![]));
}

#[test]
fn a_power_cut_costs_eligibility_only_under_write_caching() {
    for (caching, eligible) in [("false", vec![0]), ("true", vec![])] {
        let mut cluster = Cluster::with_partition(&[0, 1], 2);
        cluster.set(ConfigResource::Topic("t".into()), "write.caching", caching);
        cluster.register_with(0, |back| (back.stopped_cleanly, back.broker.boot_id) = (false, "next".into()));
        assert_eq!(cluster.state(), (1, vec![1], eligible));
    }
}

#[test]
fn an_unclean_election_needs_leave_and_ends_the_trust_in_others() {
    let topic = (ConfigResource::Topic("t".into()), "unclean.leader.election.enable");
    for (resource, setting) in [topic.clone(), (ConfigResource::Broker(None), topic.1)] {
        let mut cluster = Cluster::with_partition(&[0, 1, 2], 2);
        assert_eq!(cluster.elect(Election::Unclean), Some(ElectionNotNeeded));
        cluster.fence(&[0, 1, 2]);
        assert_eq!(cluster.elect(Election::Unclean), Some(EligibleLeadersNotAvailable));
        cluster.register(0);
        cluster.run(|draft| draft.elect_for_leaderless());
        assert_eq!(cluster.partition().leader, NO_LEADER);
        assert_eq!(cluster.set(resource, setting, "true"), None);
        cluster.run(|draft| draft.elect_for_leaderless());
        assert_eq!(cluster.state(), (0, vec![0], vec![]));
    }
}

#[test]
fn an_election_for_all_answers_only_for_those_in_need() {
    let mut cluster = Cluster::of(2);
    cluster.create(laid_out(Layout::Assigned(vec![vec![1, 0], vec![0, 1]])));
    cluster.fence(&[0]);
    let named = ["t", "t", "missing"].into_iter().map(String::from).zip([0, -1, 0]).collect();
    let unknown = UnknownTopicOrPartition;
    for (asked, expected) in [
        (None, vec![(1, PreferredLeaderNotAvailable)]),
        (Some(named), vec![(0, ElectionNotNeeded), (-1, unknown), (0, unknown)]),
    ] {
        let results = cluster.run(|draft| draft.elect_leaders(Election::Preferred, asked)).into_iter();
        assert_eq!(Vec::from_iter(results.map(|((_, index), result)| (index, result.unwrap_err().error))), expected);
    }
}

#[test]
fn stale_and_foreign_wishes_are_not_granted() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2], 1);
    let late = cluster.wish_for(&[0, 1, 2]);
    cluster.set_isr(&[0]);
    cluster.send(0, late);
    cluster.send(1, cluster.wish_for(&[0, 1]));
    cluster.set_isr(&[1, 2]);
    cluster.set_isr(&[0, 3]);
    let from_a_former_life = vec![cluster.wish_for(&[0, 1])];
    cluster.run(|draft| draft.change_isrs(0, Incarnation(0), from_a_former_life));
    cluster.fence(&[2]);
    cluster.set_isr(&[0, 2]);
    assert_eq!(cluster.state(), (0, vec![0], vec![]));

    let before_the_wipe = cluster.wish_for(&[0, 1]);
    cluster.wipe(1);
    cluster.send(0, before_the_wipe.clone());
    assert_eq!(cluster.state(), (0, vec![0], vec![]));
    assert_eq!(cluster.partition().partition_epoch, before_the_wipe.partition_epoch + 1);
}

#[test]
fn a_replica_may_resign_unless_it_is_the_last_in_sync() {
    let mut cluster = Cluster::with_partition(&[0, 1], 2);
    for id in [0, 1] {
        cluster.send(id, IsrChange { wish: Wish::Resign, ..cluster.wish_for(&[]) });
        assert_eq!(cluster.state(), (1, vec![1], vec![]));
    }
}

#[test]
fn an_unregistered_broker_keeps_its_replicas_and_must_show_its_logs_to_be_trusted() {
    for has_log in [true, false] {
        let mut cluster = Cluster::with_partition(&[0, 1], 2);
        assert_eq!(cluster.run(|draft| draft.unregister_broker(0)), Ok(()));
        assert_eq!(cluster.run(|draft| draft.unregister_broker(0)).unwrap_err().error, BrokerIdNotRegistered);
        assert_eq!((cluster.partition().leader, &cluster.partition().replicas[..]), (1, &[0, 1][..]));
        let present = has_log.then(|| cluster.log());
        cluster.register_with(0, |back| back.present.extend(present));
        assert_eq!(cluster.partition().is_trusted(0), has_log);
    }
}
