//! The rules of the quorum and of brokers' sessions, without I/O.

use std::collections::BTreeSet;
use std::time::Duration;

use super::new_topic;
use super::world::World;
use crate::cluster::*;

const BOTH: &str = "broker,controller";
const SECOND: Duration = Duration::from_secs(1);

fn create(name: &str) -> Request {
    Request::Change(Change::CreateTopics(vec![new_topic(name, 1)]))
}

fn assert_created(outcome: Outcome) {
    assert!(matches!(&outcome, Ok(Reply::Topics(topics)) if topics[0].is_ok()), "{outcome:?}");
}

fn voters(world: &mut World, asker: usize) -> Vec<u64> {
    let Ok(Reply::Quorum(status)) = world.call(asker, Request::DescribeQuorum) else { return Vec::new() };
    status.voters.iter().filter_map(|voter| voter.raft_id).collect()
}

fn is_fenced(world: &World, seen_by: usize, broker: usize) -> bool {
    world.member(seen_by).image().live_incarnation(broker as i32).is_none()
}

fn replace_disk(world: &mut World, host: usize, asker: usize) {
    let before = voters(world, asker);
    world.wipe(host);
    world.start(host);
    world.run_until(World::is_whole);
    let is_replaced = |now: Vec<u64>| now.len() == 3 && now[host] != before[host];
    assert!((0..1000).any(|_| (world.step(), is_replaced(voters(world, asker))).1));
}

#[test]
fn a_cluster_is_founded_only_by_all_its_controllers() {
    let mut world = World::new(1, &[BOTH; 3]);
    (0..2).for_each(|host| world.start(host));
    world.run_for(10 * SECOND);
    assert!(world.member(0).awaited().unwrap().contains("2@host2:1"));
    world.start(2);
    world.run_until(World::is_whole);
    assert_eq!(BTreeSet::from_iter((0..3).map(|host| world.member(host).image().cluster_id())).len(), 1);
}

#[test]
fn a_founder_that_is_wiped_at_any_moment_leaves_one_cluster() {
    for steps in (0..24).step_by(2) {
        let mut world = World::new(steps, &[BOTH; 3]);
        (0..3).for_each(|host| world.start(host));
        (0..steps).for_each(|_| world.step());
        world.wipe(0);
        world.start(0);
        world.run_until(World::is_whole);
        (0..3).for_each(|host| assert_eq!(world.member(host).stage(), Stage::Registered));
    }
}

#[test]
fn a_lone_node_has_no_timer() {
    let mut world = World::running(1, &[BOTH]);
    assert_created(world.call(0, create("t")));
    assert_eq!(world.member(0).poll_timeout(), None);
}

#[test]
fn the_active_controllers_death_fences_its_broker_within_a_session_and_no_other() {
    for seed in 0..5 {
        let mut world = World::running(seed, &[BOTH, BOTH, BOTH, "broker"]);
        let leader = world.active().unwrap();
        world.kill(leader);
        let took = world.run_until(|world| is_fenced(world, 3, leader));
        assert!(took < Duration::from_millis(2300), "{took:?}");
        assert!(world.is_whole());
    }
}

#[test]
fn a_call_that_outlives_its_controller_is_carried_out_once() {
    for steps in 0..6 {
        let mut world = World::running(steps, &["controller", "controller", "controller", "broker"]);
        let call = world.begin_call(3, create("t"));
        (0..steps).for_each(|_| world.step());
        world.kill(world.active().unwrap());
        assert_created(world.await_answer(3, call));
        assert!(world.member(3).image().topic("t").is_some());
    }
}

#[test]
fn without_a_quorum_a_call_times_out() {
    let mut world = World::running(1, &[BOTH; 3]);
    (1..3).for_each(|host| world.kill(host));
    assert_eq!(world.call(0, create("t")).unwrap_err().error, kafka_protocol::ResponseError::RequestTimedOut);
}

#[test]
fn every_voter_in_turn_can_lose_its_disk_and_is_sent_a_snapshot() {
    let mut world = World::running(1, &[BOTH, BOTH, BOTH, "broker"]);
    (0..30).for_each(|number| assert_created(world.call(3, create(&format!("t{number}")))));
    (0..3).for_each(|host| replace_disk(&mut world, host, 3));
    world.kill(3);
    world.start(3);
    world.run_until(World::is_whole);
    (0..4).for_each(|host| assert_eq!(world.member(host).image().topics().count(), 30));
}

#[test]
fn a_duplicate_gives_up_and_displaces_nobody() {
    for (id, roles) in [(1, BOTH), (3, "broker")] {
        let mut world = World::running(1, &[BOTH, BOTH, BOTH, "broker"]);
        let before = voters(&mut world, 0);
        let twin = world.add(id, roles);
        world.start(twin);
        world.run_until(|world| matches!(world.hosts[twin].fatal, Some(Fatal::IdInUse(_))));
        assert!(world.is_whole() && world.member(id as usize).stage() == Stage::Registered);
        assert_eq!(voters(&mut world, 0), before);
    }
}

#[test]
fn a_node_of_another_cluster_is_refused() {
    for stranger in [2, 3] {
        let mut other = World::running(1, &[BOTH, BOTH, BOTH, "broker"]);
        let mut world = World::running(2, &[BOTH, BOTH, BOTH, "broker"]);
        std::mem::swap(&mut world.hosts[stranger], &mut other.hosts[stranger]);
        world.start(stranger);
        world.run_until(|world| matches!(world.hosts[stranger].fatal, Some(Fatal::Foreign { .. })));
        world.run_until(World::is_whole);
        assert_eq!(world.hosts.iter().filter(|host| host.fatal.is_some()).count(), 1);
    }
}

#[test]
fn a_paused_controller_fences_nobody_when_it_wakes() {
    let mut world = World::running(1, &["controller", "broker"]);
    let before = world.member(0).image().clone();
    world.hosts[0].is_paused = true;
    world.cut.insert((1, 0));
    world.run_for(10 * SECOND);
    world.hosts[0].is_paused = false;
    world.cut.clear();
    world.run_for(3 * SECOND);
    assert!(std::sync::Arc::ptr_eq(world.member(0).image(), &before));
}

#[test]
fn a_paused_broker_is_let_back_in_unless_it_was_replaced() {
    let mut world = World::running(1, &["controller", "broker"]);
    let twin = world.add(1, "broker");
    for is_replaced in [false, true] {
        world.hosts[1].is_paused = true;
        world.run_until(|world| is_fenced(world, 0, 1));
        if is_replaced {
            world.start(twin);
            world.run_until(|world| world.member(twin).stage() == Stage::Registered);
        }
        world.hosts[1].is_paused = false;
        world.run_until(World::is_whole);
        assert_eq!(matches!(world.hosts[1].fatal, Some(Fatal::Replaced(1))), is_replaced);
    }
}

#[test]
fn a_stop_hands_everything_over_before_any_timeout() {
    let mut world = World::running(1, &[BOTH; 3]);
    let leader = world.active().unwrap();
    world.hosts[leader].member.as_mut().unwrap().handle_stop(world.now);
    assert!(world.run_until(|world| world.member(leader).stage() == Stage::Stopped) < SECOND / 4);
    world.run_for(3 * SECOND);
    assert!(world.active().is_some_and(|active| active != leader && is_fenced(&world, active, leader)));
}

#[test]
fn under_faults_no_answered_change_is_lost_and_no_producer_id_repeats() {
    for seed in 0..6 {
        let mut world = World::running(seed, &[BOTH, BOTH, "controller", "broker"]);
        let (mut created, mut ids) = (Vec::new(), BTreeSet::new());
        world.trouble = 0.1;
        for round in 0..8 {
            let (host, other) = (world.random.usize(..4), world.random.usize(..4));
            match world.random.u8(..5) {
                0 => drop(world.cut.insert((host, other))),
                1 => world.cut.clear(),
                2 if world.cut.is_empty() && host < 3 => replace_disk(&mut world, host, 3),
                _ => world.start(host),
            }
            let name = format!("t{round}");
            if let Ok(Reply::Topics(topics)) = world.call(3, create(&name)) {
                let exists = kafka_protocol::ResponseError::TopicAlreadyExists;
                created.extend(
                    topics[0].as_ref().map_or_else(|refusal| refusal.error == exists, |_| true).then_some(name),
                );
            }
            if let Ok(Reply::ProducerIds(id)) = world.call(round % 2, Request::Change(Change::AllocateProducerIds)) {
                assert!(ids.insert(id.start));
            }
        }
        (world.trouble, world.cut) = Default::default();
        world.run_until(|world| {
            world.is_whole() && (0..4).all(|host| world.member(host).image() == world.member(0).image())
        });
        assert!(created.iter().all(|name| world.member(0).image().topic(name).is_some()));
    }
}
