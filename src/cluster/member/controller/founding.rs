//! How a controller with a blank log comes to belong to a cluster.

use super::Controller;
use crate::cluster::error::Fatal;
use crate::cluster::image::id_text;
use crate::cluster::member::context::{Context, random_uuid};
use crate::cluster::message::{Body, Peer, Standing};
use crate::cluster::quorum::{Founding, RaftId};
use crate::cluster::records::{self, Record};

impl Controller {
    pub(super) fn answer_probe(&self, cx: &mut Context, from: Peer, nonce: u64) {
        let (raft_id, founding) = (self.quorum.raft_id(), self.quorum.founding().cloned());
        cx.send(
            from,
            Body::Standing(Standing { nonce, raft_id, founding, is_established: self.quorum.is_established() }),
        );
    }

    pub(super) fn lead_alone(&mut self, cx: &mut Context) -> Result<(), Fatal> {
        let own = self.quorum.raft_id();
        if self.quorum.founding().is_none() {
            self.found(cx, vec![own])?;
        }
        self.check_is_only_voter()?;
        Ok(self.quorum.campaign()?)
    }

    fn check_is_only_voter(&self) -> Result<(), Fatal> {
        match self.quorum.voters() {
            voters if voters == [self.quorum.raft_id()] => Ok(()),
            voters => Err(Fatal::NotLone(voters.into_iter().map(RaftId::node).collect())),
        }
    }

    pub(super) fn seek_founding(&mut self, cx: &mut Context) -> Result<(), Fatal> {
        if cx.config.quorum.is_lone() {
            // Its own election may have committed the entry that adds a voter.
            return self.check_is_only_voter();
        }
        self.check_own_address()?;
        if self.quorum.is_established() {
            return Ok(());
        }
        // A founder that is wiped at once can found a second time. The founding that holds an election prevails.
        let is_blank = self.quorum.founding().is_none();
        let offers =
            self.roster.answers().filter(|answer| answer.founding.is_some() && (is_blank || answer.is_established));
        let best = offers.max_by_key(|answer| answer.is_established).and_then(|answer| answer.founding.clone());
        match best {
            Some(founding) if self.quorum.founding() != Some(&founding) => self.adopt(founding),
            None if is_blank && self.roster.is_complete() => {
                let voters = self.roster.present();
                let is_first = voters.first() == Some(&self.quorum.raft_id());
                if !self.roster.answers().all(|answer| voters.contains(&answer.raft_id)) {
                    cx.complain("twins", format_args!("two of the controllers have the same node.id"));
                } else if is_first {
                    self.found(cx, voters)?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn check_own_address(&self) -> Result<(), Fatal> {
        let own = self.quorum.raft_id();
        let answering = || self.roster.answers().map(|answer| answer.raft_id);
        if answering().any(|id| id == own) {
            Ok(())
        } else if answering().any(|id| id.node() == own.node()) {
            Err(Fatal::IdInUse(own.node()))
        } else if self.roster.is_complete() {
            Err(Fatal::NotListed)
        } else {
            Ok(())
        }
    }

    fn found(&mut self, cx: &mut Context, voters: Vec<RaftId>) -> Result<(), Fatal> {
        if let Some(cluster) = cx.cluster {
            return Err(Fatal::MetadataMissing(id_text(cluster)));
        }
        // An id whose text starts with a dash would be taken for an option by Kafka's tools.
        let mut ids = std::iter::repeat_with(|| random_uuid(&mut cx.random));
        let cluster = ids.find(|&id| !id_text(id).starts_with('-')).expect("the ids never end");
        tracing::info!("founding cluster {}", id_text(cluster));
        self.adopt(Founding { cluster, voters })
    }

    fn adopt(&mut self, founding: Founding) -> Result<(), Fatal> {
        let state = records::encode(&[Record::ClusterId(founding.cluster)]);
        Ok(self.quorum.found(founding, state)?)
    }
}
