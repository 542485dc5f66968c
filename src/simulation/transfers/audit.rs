//! What tellers were promised and consumers were shown, and the checks on it.

use std::collections::BTreeMap;

use super::ACCOUNTS;
use crate::simulation::history::Check;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Outcome {
    /// Nobody who had the right has asked to commit it.
    #[default]
    Aborted,
    Doubtful,
    Committed,
}

#[derive(Debug, Default)]
struct Transfer {
    outcome: Outcome,
    /// By account and offset, whether consumers are shown the leg there.
    legs: BTreeMap<(i32, i64), bool>,
}

#[derive(Default)]
pub struct Audit(BTreeMap<u64, Transfer>);

impl Audit {
    pub(super) fn note(&mut self, transfer: u64, outcome: Outcome) {
        self.0.entry(transfer).or_default().outcome = outcome;
    }

    /// For each leg below the last stable offset of any replica.
    pub(super) fn read(&mut self, transfer: u64, account: i32, offset: i64, is_shown: bool) -> Check {
        let transfer = self.0.entry(transfer).or_default();
        let was_shown = transfer.legs.insert((account, offset), is_shown);
        if was_shown == Some(!is_shown) || (is_shown && transfer.outcome == Outcome::Aborted) {
            return Err(format!("an aborted read at {offset} of partition {account}: {transfer:?}"));
        }
        Ok(())
    }

    pub fn commits(&self) -> u64 {
        self.0.values().filter(|it| it.outcome == Outcome::Committed).count() as u64
    }

    /// Once no transaction is open, and all has been read.
    pub fn check_complete(&self) -> Check {
        for transfer in self.0.values() {
            let shown: Vec<_> = transfer.legs.iter().filter(|(_, is_shown)| **is_shown).map(|(at, _)| at.0).collect();
            if shown.is_empty() && transfer.outcome == Outcome::Committed {
                return Err(format!("a lost commit: {transfer:?}"));
            }
            if !shown.is_empty() && shown != ACCOUNTS {
                return Err(format!("a torn transaction: {transfer:?}"));
            }
        }
        Ok(())
    }
}
