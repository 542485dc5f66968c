//! A lone node's control plane as a whole, on real files and threads.

use std::fs;
use std::sync::{Arc, mpsc};

use futures::executor::block_on;
use tempfile::{TempDir, tempdir};

use super::world::registration;
use super::{new_topic, overrides};
use crate::cluster::*;
use crate::config::BrokerConfig;

fn start(directory: &TempDir) -> (ControlPlane, ControllerHandle, Arc<Image>) {
    let config = BrokerConfig::from_pairs(&[("log.dirs", directory.path().to_str().unwrap())]);
    let (report, reports) = mpsc::channel();
    let control = ControlPlane::start(Arc::new(config), None, None, move |status| drop(report.send(status))).unwrap();
    let reach = |stage| while reports.recv().unwrap().unwrap().stage < stage {};
    reach(Stage::Current);
    control.register(registration(1, control.handle().incarnation()));
    reach(Stage::Registered);
    let (handle, image) = (control.handle(), control.image());
    (control, handle, image)
}

#[test]
fn a_restart_keeps_ids_raises_epochs_and_reuses_no_producer_id() {
    let directory = tempdir().unwrap();
    let (control, handle, first) = start(&directory);
    let created = block_on(handle.create_topics(vec![new_topic("kept", 2), new_topic("gone", 1)], false));
    block_on(handle.delete_topics(vec![TopicRef::Id(created[1].as_ref().unwrap().id)])).remove(0).unwrap();
    block_on(handle.create_topics(vec![new_topic("tried", 1)], true)).remove(0).unwrap();
    let ids: Vec<_> = (0..1001).map(|_| block_on(handle.allocate_producer_id()).unwrap()).collect();
    assert_eq!(ids, (0..1001).collect::<Vec<_>>());
    control.close();
    assert!(block_on(handle.allocate_producer_id()).is_err());

    let (_control, handle, second) = start(&directory);
    assert_eq!((second.cluster_id(), second.cluster_id().len()), (first.cluster_id(), 22));
    let topics: Vec<_> = second.topics().map(|topic| (topic.id, topic.partitions[1].leader_epoch)).collect();
    assert_eq!(topics, [(created[0].as_ref().unwrap().id, 1)]);
    assert_eq!(block_on(handle.allocate_producer_id()), Ok(2000));
}

#[test]
fn the_reply_waits_for_the_listener() {
    let directory = tempdir().unwrap();
    let (control, handle, first) = start(&directory);
    let (show, shown) = mpsc::channel();
    let (release, released) = mpsc::channel();
    control.on_change(first, move |image| {
        show.send(image).unwrap();
        released.recv().unwrap()
    });
    block_on(async {
        let mut creation = std::pin::pin!(handle.create_topics(vec![new_topic("t", 1)], false));
        assert!(futures::poll!(&mut creation).is_pending());
        assert!(shown.recv().unwrap().topic("t").is_some());
        assert!(futures::poll!(&mut creation).is_pending());
        release.send(()).unwrap();
        assert!(creation.await[0].is_ok());
    });
}

#[test]
fn the_log_is_compacted_as_it_grows() {
    let directory = tempdir().unwrap();
    let (control, handle, _) = start(&directory);
    block_on(handle.create_topics(vec![new_topic("t", 1)], false)).remove(0).unwrap();
    let value = |round: usize| format!("{}{round}", " ".repeat(30_000));
    for round in 1..200 {
        let change = ConfigChange::Replace(overrides("retention.ms", &value(round)));
        block_on(handle.alter_configs(vec![(ConfigResource::Topic("t".into()), change)], false)).remove(0).unwrap();
    }
    control.close();
    assert!(fs::metadata(directory.path().join("__metadata/quorum.log")).unwrap().len() < 4 << 20);
    assert_eq!(start(&directory).2.topic("t").unwrap().config.retention_ms, Some(199));
}
