//! The log of what was refused. Peers choose its text and its rate, so both are tamed here.

use std::cell::RefCell;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use crate::metrics::{Counter, count};

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: usize = 20;
const MAX_CHARS: usize = 256;

thread_local! {
    static DENIALS: RefCell<Window> = RefCell::default();
    /// Apart from the denials, so that strangers cannot crowd those out.
    static FAILED_LOGINS: RefCell<Window> = RefCell::default();
    static LIMITS: RefCell<Window> = RefCell::default();
}

/// Logs `line`, unless this thread has just logged the same `subject`, or too many.
pub fn denial(subject: impl Hash, line: fmt::Arguments<'_>) {
    count(Counter::Denied);
    DENIALS.with_borrow_mut(|window| window.log(subject, line));
}

pub fn failed_login(subject: impl Hash, line: fmt::Arguments<'_>) {
    count(Counter::FailedLogin);
    FAILED_LOGINS.with_borrow_mut(|window| window.log(subject, line));
}

pub fn over_limit(subject: impl Hash, line: fmt::Arguments<'_>) {
    LIMITS.with_borrow_mut(|window| window.log(subject, line));
}

/// A coordinator has refused to grow.
pub fn no_room(subject: impl Hash, line: fmt::Arguments<'_>) {
    count(Counter::NoRoom);
    over_limit(subject, line);
}

#[derive(Default)]
struct Window {
    began: Option<Instant>,
    subjects: Vec<u64>,
    left_out: u64,
}

impl Window {
    fn log(&mut self, subject: impl Hash, line: fmt::Arguments<'_>) {
        let mut hasher = DefaultHasher::new();
        subject.hash(&mut hasher);
        match self.admit(hasher.finish(), Instant::now()) {
            None => {}
            Some(0) => tracing::warn!("{line}"),
            Some(left_out) => tracing::warn!("{line} ({left_out} earlier refusals were not logged)"),
        }
    }

    /// If the line is to be logged, how many were left out since the last.
    fn admit(&mut self, subject: u64, now: Instant) -> Option<u64> {
        if self.began.is_none_or(|began| now - began >= WINDOW) {
            self.began = Some(now);
            self.subjects.clear();
        }
        if self.subjects.len() == LINES_PER_WINDOW || self.subjects.contains(&subject) {
            self.left_out += 1;
            return None;
        }
        self.subjects.push(subject);
        Some(std::mem::take(&mut self.left_out))
    }
}

/// A peer's text: quoted, on one line, and not too long.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(MAX_CHARS) {
            Some((cut, _)) => write!(f, "{:?}...", &self.0[..cut]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_floods_are_counted_and_not_logged() {
        let (mut window, now) = (Window::default(), Instant::now());
        assert_eq!([7, 7, 8].map(|subject| window.admit(subject, now)), [Some(0), None, Some(1)]);
        assert_eq!((100..200).filter_map(|subject| window.admit(subject, now)).count(), LINES_PER_WINDOW - 2);
        assert_eq!(window.admit(7, now + WINDOW), Some(82));
    }
}
