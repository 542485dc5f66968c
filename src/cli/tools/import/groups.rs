//! Giving the target's groups the offsets that they have committed at the source.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{GroupIdNotFound, UnknownMemberId};

use super::Importer;
use crate::cli::tools::commits::{self, Commit, Commits};
use crate::cli::tools::group;
use crate::client::{Cluster, Error, Result};
use crate::cluster::OFFSETS_TOPIC;

/// With the longest names and metadata that the defaults allow, this many still fit one batch of the offsets topic.
const COMMITTED_AT_ONCE: usize = 200;

/// The offsets that this run has committed or found equal, by group. Only these may be moved back.
pub type Written = BTreeMap<String, Commits>;

#[derive(Default)]
pub struct Groups {
    pub copied: usize,
    pub failed: usize,
    /// Whether the source may have groups that it did not list.
    pub is_partial: bool,
    /// Those whose offsets can still change at the source: by an open transaction, or by their members.
    pub in_transactions: Vec<String>,
    pub in_use: Vec<String>,
}

impl Importer {
    pub(super) fn copy_groups(&mut self) -> Result<Groups> {
        // Each broker lists only the groups that it coordinates, so nobody mentions those without a coordinator.
        let before = coordinators(&mut self.source)?;
        let all = group::list_all(&mut self.source)?;
        let is_partial = before.iter().any(|&(_, node)| node < 0) || before != coordinators(&mut self.source)?;
        let mut groups = Groups { is_partial, ..Groups::default() };
        for listed in all {
            let name = listed.group_id.as_str();
            if listed.group_type.eq_ignore_ascii_case("share") {
                self.report.warn(format!("group {name:?} is a share group, which Corelane does not have"));
                continue;
            }
            let copied = commits::read_with_pending(&mut self.source, name).and_then(|(wanted, pending)| {
                if pending.iter().any(|partition| self.copies.get(partition).is_some()) {
                    groups.in_transactions.push(name.into());
                }
                self.copy_group(name, wanted)
            });
            match copied {
                Ok(true) => {
                    groups.copied += 1;
                    // An old broker gives no state.
                    if !["", "Empty", "Dead"].contains(&listed.group_state.as_str()) {
                        groups.in_use.push(name.into());
                    }
                }
                Ok(false) | Err(Error::Refused { error: GroupIdNotFound, .. }) => {}
                Err(error) if error.is_retriable() => return Err(error),
                Err(error) => {
                    groups.failed += 1;
                    self.report.warn(match error {
                        Error::Refused { error: UnknownMemberId, .. } => {
                            format!("group {name:?} has members at the target, so its offsets cannot be copied")
                        }
                        error => error.to_string(),
                    });
                }
            }
        }
        Ok(groups)
    }

    /// Returns whether it has offsets in the topics that are copied.
    fn copy_group(&mut self, group: &str, mut wanted: Commits) -> Result<bool> {
        wanted.retain(|partition, commit| {
            let Some(copy) = self.copies.get(partition).filter(|copy| copy.is_known) else { return false };
            // Beyond the end a consumer would be reset, and might skip records. This way it repeats some at worst.
            commit.offset = commit.offset.min(copy.stored.end);
            true
        });
        if wanted.is_empty() {
            return Ok(false);
        }
        let present = commits::read(&mut self.target, group)?;
        let written = self.committed.entry(group.into()).or_default();
        wanted.retain(|partition, Commit { offset, .. }| {
            let is_ahead =
                present.get(partition).is_some_and(|it| it.offset > *offset && written.get(partition) != Some(it));
            if is_ahead {
                self.report
                    .warn(format!("group {group:?} is further on at the target in {partition}, and stays there"));
            }
            !is_ahead
        });
        let (equal, changes): (Vec<_>, Vec<_>) =
            wanted.into_iter().partition(|(partition, commit)| present.get(partition) == Some(commit));
        written.extend(equal);
        for changes in changes.chunks(COMMITTED_AT_ONCE) {
            let changes = Commits::from_iter(changes.iter().cloned());
            // The source's leader epochs mean nothing here, and are left out.
            commits::write(&mut self.target, group, None, &changes)?;
            written.extend(changes);
        }
        Ok(true)
    }
}

/// Each partition of the offsets topic and its leader; none if the topic is missing or hidden.
fn coordinators(cluster: &mut Cluster) -> Result<BTreeSet<(i32, i32)>> {
    let topics = cluster.retry(|cluster| cluster.metadata(Some(&[OFFSETS_TOPIC]), false))?.topics;
    Ok(topics.iter().flat_map(|topic| &topic.partitions).map(|it| (it.partition_index, it.leader_id.0)).collect())
}
