//! Tables, JSON and messages. Names come from other clients, so none reaches the terminal as a control sequence.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use serde::Serialize;

/// `bytes` with control characters and invalid UTF-8 written as escapes.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() {
                text.extend(letter.escape_debug());
            } else {
                text.push(letter);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(message.to_string().as_bytes()));
}

pub fn error(error: &anyhow::Error) {
    note(format_args!("error: {error:#}"));
}

/// Reports a change that has been made. A closed pipe must not stop the changes that are still to come.
pub fn confirm(message: &str) {
    let _ = writeln!(io::stdout(), "{}", printable(message.as_bytes()));
}

pub fn blank_line() -> io::Result<()> {
    writeln!(io::stdout())
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable_json(serde_json::to_string_pretty(value)?))
}

/// JSON need not escape DEL and the controls after it, but terminals obey them. They can only be inside strings.
pub fn printable_json(json: String) -> String {
    let is_unescaped_control = |letter: char| letter >= '\x7f' && letter.is_control();
    if !json.contains(is_unescaped_control) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for letter in json.chars() {
        if is_unescaped_control(letter) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(letter));
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    columns(std::iter::once(headings.map(String::from)).chain(rows))
}

/// Lines of a name and a value.
pub fn summary<const N: usize>(facts: [(&str, String); N]) -> io::Result<()> {
    columns(facts.map(|(name, value)| [name.into(), value]))
}

/// An empty cell is a dash, so that `awk` counts columns right.
fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let cell = |text: String| if text.is_empty() { "-".into() } else { printable(text.as_bytes()) };
    let rows: Vec<[String; N]> = rows.into_iter().map(|row| row.map(cell)).collect();
    // One very long name should not push every other line off the screen.
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(100);
    let widths: [usize; N] = std::array::from_fn(width);
    let mut out = io::BufWriter::new(io::stdout().lock());
    for row in &rows {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(out, "{}", line.trim_end())?;
    }
    out.flush()
}

pub fn optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn list(numbers: &[i32]) -> String {
    numbers.iter().map(i32::to_string).collect::<Vec<_>>().join(",")
}

/// `1 record`, `2 records`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Without a space, so that it is one column.
pub fn bytes(count: u64) -> String {
    match count.checked_ilog(1024).unwrap_or(0).min(4) {
        0 => format!("{count}B"),
        power => {
            format!("{:.1}{}iB", count as f64 / 1024f64.powi(power as i32), ["K", "M", "G", "T"][power as usize - 1])
        }
    }
}

/// Milliseconds since 1970, to the second.
pub fn time(millis: Option<i64>) -> String {
    optional(millis.filter(|&ms| ms >= 0).and_then(|ms| jiff::Timestamp::from_second(ms / 1000).ok()))
}
