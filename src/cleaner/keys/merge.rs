//! Merging layers into one file, in which each hash keeps its newest entry.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::rc::Rc;

use super::entry::Entry;
use super::layers::{Entries, Layer};
use super::run::Footer;
use super::writer::RunWriter;
use super::{KeyError, Workspace};

/// About a fifth of a millisecond of merging.
const ENTRIES_BETWEEN_YIELDS: usize = 4096;

struct Input<'a> {
    entries: &'a Entries,
    /// The part of a file that has been read, and how many such parts.
    stretch: Vec<Entry>,
    stretches: usize,
    at: usize,
}

impl Input<'_> {
    fn current(&self) -> Option<Entry> {
        match self.entries {
            Entries::Memory { sorted, .. } => sorted.get(self.at).copied(),
            Entries::File(_) => self.stretch.get(self.at).copied(),
        }
    }

    async fn refill(&mut self, workspace: &Workspace) -> Result<(), KeyError> {
        if let Entries::File(run) = self.entries {
            self.stretch = run.stretch(workspace, self.stretches).await?;
            (self.stretches, self.at) = (self.stretches + 1, 0);
        }
        Ok(())
    }
}

pub async fn merge(workspace: &Workspace, layers: &[Rc<Layer>], mut out: RunWriter) -> Result<Footer, KeyError> {
    let (mut inputs, mut heads) = (Vec::new(), BinaryHeap::new());
    for (nth, layer) in layers.iter().enumerate() {
        let mut input = Input { entries: &layer.entries, stretch: Vec::new(), stretches: 0, at: 0 };
        input.refill(workspace).await?;
        heads.extend(input.current().map(|entry| Reverse((entry.rank(), nth))));
        inputs.push(input);
    }
    let (mut last_hash, mut merged) = (None, 0usize);
    while let Some(mut head) = heads.peek_mut() {
        let Reverse((_, nth)) = *head;
        let input = &mut inputs[nth];
        let entry = input.current().expect("an input is in the heap while it has an entry");
        if last_hash.replace(entry.hash) != Some(entry.hash) {
            out.push(entry).await?;
        }
        input.at += 1;
        if input.current().is_none() {
            input.refill(workspace).await?;
        }
        match input.current() {
            Some(next) => *head = Reverse((next.rank(), nth)),
            None => drop(PeekMut::pop(head)),
        }
        merged += 1;
        if merged.is_multiple_of(ENTRIES_BETWEEN_YIELDS) {
            workspace.clock.yield_now().await;
        }
    }
    Ok(out.finish().await?)
}
