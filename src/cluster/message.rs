//! What the members of a cluster tell each other. Any message may be lost, late or repeated.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::member::Time;
use super::operations::Registration;
use super::quorum::{Committed, Founding, Protobuf, RaftId};
use super::request::{Outcome, Request};
use crate::partition::{Incarnation, IsrChange};

const VERSION: u8 = 1;

/// The other end of a link. An answer goes back to the peer that asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    /// Whoever is at this one of `QuorumConfig::controllers`.
    Configured(usize),
    /// Somebody who has connected to this controller, by a number that the driver chooses.
    Caller(u64),
    /// The other role of this process. A driver never sees it.
    Local,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    /// The sender's, once it has one.
    pub(super) cluster: Option<Uuid>,
    pub(super) node: i32,
    pub(super) body: Body,
}

/// Postcard numbers variants by position: add new ones at the end, and change none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Body {
    Probe {
        nonce: u64,
    },
    Standing(Standing),
    Raft(Box<Protobuf<raft::eraftpb::Message>>),
    /// To every controller, so that whichever is elected knows the brokers.
    Heartbeat(Heartbeat),
    Welcome(Welcome),
    /// The answer to a heartbeat from another cluster.
    Foreign,
    /// It names the registration that it replaces, so that a late copy cannot displace a later life.
    Register {
        term: u64,
        replaces: Option<Incarnation>,
        registration: Box<Registration>,
    },
    IsrChanges {
        incarnation: Incarnation,
        changes: Vec<IsrChange>,
    },
    Call(Call),
    /// The outcome is part of the metadata at `index`.
    Answer {
        id: CallId,
        index: u64,
        outcome: Outcome,
    },
    /// Committed metadata, for a broker that is no controller.
    Updates(Vec<Update>),
}

/// The answer to a probe.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Standing {
    pub nonce: u64,
    pub raft_id: RaftId,
    pub founding: Option<Founding>,
    pub is_established: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Heartbeat {
    pub incarnation: Incarnation,
    pub applied: u64,
    pub wants_updates: bool,
    pub is_stopping: bool,
}

/// The active controller's answer to a heartbeat.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Welcome {
    pub incarnation: Incarnation,
    pub term: u64,
    pub committed: u64,
    /// If another process has a session under this id: when it was last heard, by the controller's clock.
    pub rival_heard: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct CallId {
    pub incarnation: Incarnation,
    pub number: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Call {
    pub id: CallId,
    /// With `first_open`, it keeps a late copy from being carried out after its caller has moved on.
    pub term: u64,
    pub first_open: u64,
    pub request: Request,
}

/// The records of one entry, or of the snapshot of all up to `index`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Update {
    pub index: u64,
    pub is_snapshot: bool,
    pub records: Vec<u8>,
}

impl From<Committed> for Update {
    fn from(Committed { index, is_snapshot, data, .. }: Committed) -> Self {
        Self { index, is_snapshot, records: data.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum MessageError {
    #[error("it sends messages of version {0}, and this release reads version {VERSION}")]
    Version(u8),
    #[error("it sent a message that this release cannot read")]
    Unreadable,
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![VERSION]).expect("a message holds nothing that postcard cannot encode")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, MessageError> {
        match bytes {
            [VERSION, rest @ ..] => postcard::from_bytes(rest).map_err(|_| MessageError::Unreadable),
            [version, ..] => Err(MessageError::Version(*version)),
            [] => Err(MessageError::Unreadable),
        }
    }
}
