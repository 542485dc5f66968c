//! A place in a partition, as people type it.

use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, civil};

use super::output;
use super::wire::Offsets;

pub const HELP: &str = "\
A POSITION is one of:
  start, end               the first offset, or the one that the next record will get
  1500                     that offset
  -10                      10 offsets before the end
  @2030-01-31T09:00:00Z    the first record at or after that time; local time if there is no zone
  @1896080400000           the same, in milliseconds since 1970
  @-15m                    the same, 15 minutes ago (s, m, h, d, w)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    End,
    Offset(i64),
    BeforeEnd(i64),
    /// Milliseconds since 1970, not negative.
    Time(i64),
}

impl Position {
    /// Tells the user if an offset that they named is outside a partition, which got its nearest one instead.
    pub fn note_misses(self, located: &Offsets) {
        let Self::Offset(wanted) = self else { return };
        for (partition, offset) in located.iter().filter(|(_, offset)| **offset != wanted) {
            output::note(format_args!("warning: {partition} has no offset {wanted}; using {offset}"));
        }
    }
}

impl FromStr for Position {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.to_lowercase().as_str(), text.parse::<i64>()) {
            ("start" | "beginning" | "earliest", _) => Ok(Self::Start),
            ("end" | "latest", _) => Ok(Self::End),
            (_, Ok(back)) if text.starts_with('-') => Ok(Self::BeforeEnd(back.saturating_neg())),
            (_, Ok(offset)) => Ok(Self::Offset(offset)),
            _ => time(text.strip_prefix('@').unwrap_or(text)).map(|millis| Self::Time(millis.max(0))),
        }
    }
}

fn time(text: &str) -> Result<i64, String> {
    match text.parse::<i64>() {
        // As milliseconds these are early in 1970, and would silently mean the start.
        Ok(..0 | 1_000_000..100_000_000_000) => Err("a number after @ counts milliseconds since 1970".into()),
        Ok(millis) => Ok(millis),
        Err(_) => absolute(text).or_else(|| ago(text)).ok_or_else(|| {
            "expected start, end, an offset, -N, or a time such as @2030-01-31T09:00:00Z or @-15m".into()
        }),
    }
}

fn absolute(text: &str) -> Option<i64> {
    let local = || Some(text.parse::<civil::DateTime>().ok()?.to_zoned(TimeZone::system()).ok()?.timestamp());
    text.parse::<Timestamp>().ok().or_else(local).map(|time| time.as_millisecond())
}

fn ago(text: &str) -> Option<i64> {
    let span = text.parse::<Span>().ok().filter(|span| span.is_negative())?;
    let back = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    Some(Timestamp::now().checked_add(back).ok()?.as_millisecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        for (text, position) in [
            ("Earliest", Position::Start),
            ("end", Position::End),
            ("1500", Position::Offset(1500)),
            ("-10", Position::BeforeEnd(10)),
            ("-0", Position::BeforeEnd(0)),
            ("@1896080400000", Position::Time(1_896_080_400_000)),
            ("@2030-01-31T09:00:00Z", Position::Time(1_896_080_400_000)),
            ("2030-01-31 10:00+01:00", Position::Time(1_896_080_400_000)),
            ("@1960-01-01", Position::Time(0)),
        ] {
            assert_eq!(text.parse(), Ok(position), "{text}");
        }
        let before = Timestamp::now().as_millisecond();
        let Ok(Position::Time(millis)) = "@-1d2h".parse() else { panic!("not a time") };
        assert!((before..=Timestamp::now().as_millisecond()).contains(&(millis + 26 * 3_600_000)));
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        for text in ["", "@", "soon", "@1896080400", "@20300131", "@-15", "15m", "01/02/2030", "1.5"] {
            assert!(text.parse::<Position>().is_err(), "{text}");
        }
    }
}
