//! The broker processes that a controller hears from, and keeping those that are no controllers up to date.

use std::collections::BTreeMap;

use super::Controller;
use crate::cluster::member::Time;
use crate::cluster::member::context::Context;
use crate::cluster::message::{Body, Heartbeat, Peer, Update};
use crate::partition::Incarnation;

const MAX_CONTACTS: usize = 4096;
/// After this many session timeouts of silence, a process is forgotten.
const MEMORY: u32 = 30;

pub struct Contact {
    pub peer: Peer,
    pub heard: Time,
    pub applied: u64,
    pub wants_updates: bool,
    /// It stays set, whatever a late heartbeat says.
    pub is_stopping: bool,
    /// The broker has given up, or has had answered, every call below this.
    pub first_open_call: u64,
    /// How far it has been sent the metadata, and since when it has confirmed nothing of that.
    sent: u64,
    stalled_since: Time,
}

#[derive(Default)]
pub struct Contacts(pub BTreeMap<(i32, Incarnation), Contact>);

impl Contacts {
    /// `None` if there are too many.
    pub fn record(&mut self, cx: &Context, peer: Peer, node: i32, heartbeat: Heartbeat) -> Option<&Contact> {
        let Heartbeat { incarnation, applied, wants_updates, is_stopping } = heartbeat;
        let (now, timers) = (cx.now, &cx.config.quorum);
        if !self.0.contains_key(&(node, incarnation)) {
            self.0.retain(|_, contact| {
                contact.peer == Peer::Local || now < contact.heard + timers.session_timeout * MEMORY
            });
            if self.0.len() >= MAX_CONTACTS {
                return None;
            }
        }
        let contact = self.0.entry((node, incarnation)).or_insert(Contact {
            peer,
            heard: now,
            applied,
            wants_updates,
            is_stopping,
            first_open_call: 0,
            sent: applied,
            stalled_since: now,
        });
        if applied > contact.applied {
            (contact.applied, contact.stalled_since) = (applied, now);
        }
        let was_lost = peer != contact.peer || now >= contact.stalled_since + timers.heartbeat_interval * 2;
        contact.sent = if was_lost { contact.applied } else { contact.sent.max(contact.applied) };
        (contact.peer, contact.heard) = (peer, now);
        contact.is_stopping |= is_stopping;
        Some(contact)
    }
}

impl Contact {
    pub fn is_recent(&self, cx: &Context) -> bool {
        self.peer == Peer::Local || cx.now < self.heard + cx.config.quorum.session_timeout
    }
}

impl Controller {
    pub(super) fn send_updates(&mut self, cx: &mut Context) {
        if !self.is_active() {
            return;
        }
        for contact in self.contacts.0.values_mut().filter(|contact| contact.wants_updates) {
            while contact.sent < cx.applied && contact.is_recent(cx) {
                let updates: Vec<_> = self.quorum.committed_after(contact.sent).into_iter().map(Update::from).collect();
                if contact.sent == contact.applied {
                    contact.stalled_since = cx.now;
                }
                contact.sent = updates.last().expect("what is applied is in the snapshot or the log").index;
                cx.send(contact.peer, Body::Updates(updates));
            }
        }
    }
}
