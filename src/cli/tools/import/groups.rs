//! Giving the target's groups the offsets that they have committed at the source.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{GroupIdNotFound, UnknownMemberId};

use super::Importer;
use crate::cli::tools::group;
use crate::cli::tools::offsets::{self, Commit, Commits};
use crate::client::{Error, Result};

/// The offsets that this run has committed or found equal, by group. Only these may be moved back.
pub type Written = BTreeMap<String, Commits>;

#[derive(Default)]
pub struct Groups {
    pub copied: usize,
    pub failed: usize,
}

impl Importer {
    pub(super) fn copy_groups(&mut self) -> Result<Groups> {
        let mut groups = Groups::default();
        for listed in group::list_all(&mut self.source)? {
            let name = listed.group_id.as_str();
            if listed.group_type.eq_ignore_ascii_case("share") {
                self.report.warn(format!("group {name:?} is a share group, which Corelane does not have"));
                continue;
            }
            match self.copy_group(name) {
                Ok(has_offsets) => groups.copied += usize::from(has_offsets),
                Err(Error::Refused { error: GroupIdNotFound, .. }) => {}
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

    fn copy_group(&mut self, group: &str) -> Result<bool> {
        let mut wanted = offsets::commits(&mut self.source, group)?;
        wanted.retain(|partition, commit| {
            let Some(copy) = self.copies.get(partition).filter(|copy| copy.is_known) else { return false };
            // Beyond the end a consumer would be reset, and might skip records. This way it repeats some at worst.
            commit.offset = commit.offset.min(copy.stored.end);
            true
        });
        if wanted.is_empty() {
            return Ok(false);
        }
        let present = offsets::commits(&mut self.target, group)?;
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
        let mut changes = wanted.clone();
        changes.retain(|partition, commit| present.get(partition) != Some(commit));
        if !changes.is_empty() {
            // The source's leader epochs mean nothing here, and are left out.
            offsets::commit_all(&mut self.target, group, None, &changes)?;
        }
        written.extend(wanted);
        Ok(true)
    }
}
