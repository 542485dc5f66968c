//! The controller as a whole, on real files.

use std::fs;
use std::sync::{Arc, mpsc};

use futures::executor::block_on;
use tempfile::{TempDir, tempdir};

use super::*;
use crate::config::{self, Overrides};

pub(super) fn new_topic(name: &str, partitions: i32) -> NewTopic {
    let layout = Layout::Spread { partitions, replication_factor: 1 };
    NewTopic { name: name.into(), layout, overrides: Overrides::new() }
}

pub(super) fn overrides(name: &str, value: &str) -> Overrides {
    Overrides::from([(name.into(), value.into())])
}

fn start(directory: &TempDir) -> (ControllerHandle, Arc<Image>) {
    let config = config::load(None, &[format!("log.dirs={}", directory.path().display())]).unwrap().config;
    Controller::start(Arc::new(config)).unwrap()
}

#[test]
fn a_restart_keeps_ids_raises_epochs_and_reuses_no_producer_id() {
    let directory = tempdir().unwrap();
    let (handle, first) = start(&directory);
    let created = block_on(handle.create_topics(vec![new_topic("kept", 2), new_topic("gone", 1)], false));
    block_on(handle.delete_topics(vec![TopicRef::Id(created[1].as_ref().unwrap().id)])).remove(0).unwrap();
    block_on(handle.create_topics(vec![new_topic("tried", 1)], true)).remove(0).unwrap();
    let ids: Vec<_> = (0..1001).map(|_| block_on(handle.allocate_producer_id()).unwrap()).collect();
    assert_eq!(ids, (0..1001).collect::<Vec<_>>());
    handle.shutdown();
    assert!(block_on(handle.allocate_producer_id()).is_err());

    let (handle, second) = start(&directory);
    assert_eq!((second.cluster_id(), second.cluster_id().len()), (first.cluster_id(), 22));
    let topics: Vec<_> = second.topics().map(|topic| (topic.id, topic.partitions[1].leader_epoch)).collect();
    assert_eq!(topics, [(created[0].as_ref().unwrap().id, 1)]);
    assert_eq!(block_on(handle.allocate_producer_id()), Ok(2000));
}

#[test]
fn the_reply_waits_for_the_listener() {
    let directory = tempdir().unwrap();
    let (handle, _) = start(&directory);
    let (show, shown) = mpsc::channel();
    let (release, released) = mpsc::channel();
    handle.on_change(Box::new(move |image| {
        show.send(image).unwrap();
        released.recv().unwrap()
    }));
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
    let (handle, _) = start(&directory);
    block_on(handle.create_topics(vec![new_topic("t", 1)], false)).remove(0).unwrap();
    let value = |round: usize| format!("{}{round}", " ".repeat(30_000));
    for round in 1..200 {
        let change = ConfigChange::Replace(overrides("retention.ms", &value(round)));
        block_on(handle.alter_configs(vec![(ConfigResource::Topic("t".into()), change)], false)).remove(0).unwrap();
    }
    handle.shutdown();
    assert!(fs::metadata(directory.path().join("__metadata/quorum.log")).unwrap().len() < 4 << 20);
    assert_eq!(start(&directory).1.topic("t").unwrap().config.retention_ms, Some(199));
}
