//! Values as the kernel spells them and as people read them.

use std::collections::BTreeSet;
use std::path::Path;

pub(crate) const GIB: u64 = 1 << 30;

/// Far above any kernel's `NR_CPUS`. It keeps a corrupt range from filling memory.
const MAX_CPU: usize = 1 << 16;

pub(crate) type CpuSet = BTreeSet<usize>;

/// Parses `0-3,8`.
pub(crate) fn parse_cpu_list(text: &str) -> Option<CpuSet> {
    let mut cpus = CpuSet::new();
    for range in text.trim().split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        if first > last || last > MAX_CPU {
            return None;
        }
        cpus.extend(first..=last);
    }
    Some(cpus)
}

pub(crate) fn cpu_list(cpus: &CpuSet) -> String {
    let cpus: Vec<usize> = cpus.iter().copied().collect();
    let runs = cpus.chunk_by(|left, right| left + 1 == *right).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => joined(run, ""),
    });
    joined(runs, ",")
}

/// The active choice in `always [madvise] never`, or the only one.
pub(crate) fn active_choice(text: &str) -> Option<String> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let bracketed = words.iter().find_map(|word| word.strip_prefix('[')?.strip_suffix(']'));
    bracketed.or(if let [only] = words[..] { Some(only) } else { None }).filter(|word| is_name(word)).map(str::to_owned)
}

/// Whether the kernel could have given this name to a scheduler, a governor or a clock.
pub(crate) fn is_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "_-+.".contains(character))
}

/// What follows `name` in a file of `name value` or `name: value` lines.
pub(crate) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix([':', ' ', '\t'])?.trim()))
}

pub(crate) fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub(crate) fn size(bytes: u64) -> String {
    for (shift, unit) in [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")] {
        let one = 1u64 << shift;
        if bytes >= one {
            let decimals = usize::from(!bytes.is_multiple_of(one));
            return format!("{:.decimals$} {unit}", bytes as f64 / one as f64);
        }
    }
    format!("{bytes} bytes")
}

/// Escapes control characters, so that a path or a file's content cannot start a line or steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        // These break or reorder a line without being control characters.
        let moves_text = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || moves_text {
            safe.extend(character.escape_default())
        } else {
            safe.push(character)
        }
    }
    safe
}

/// A path as one word of a command that the operator may paste into a shell.
pub(crate) fn shell_word(path: impl AsRef<Path>) -> String {
    let text = path.as_ref().to_string_lossy();
    if text.chars().all(|character| character.is_ascii_alphanumeric() || "/._-:".contains(character)) {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_round_trip_and_nonsense_is_refused() {
        assert_eq!(cpu_list(&parse_cpu_list("2-4,8,10-11\n").unwrap()), "2-4,8,10-11");
        for nonsense in ["3-1", "a", "0-99999999999", "1-"] {
            assert_eq!(parse_cpu_list(nonsense), None, "{nonsense}");
        }
    }

    #[test]
    fn a_field_is_matched_by_its_whole_name() {
        assert_eq!(field("nr_dirty_threshold 9\nnr_dirty 4\n", "nr_dirty"), Some("4"));
        assert_eq!(field("Seccomp_filters:\t1\n", "Seccomp"), None);
    }

    #[test]
    fn text_cannot_reorder_a_line() {
        assert_eq!(printable("é\u{202e}\u{9b}"), r"é\u{202e}\u{9b}");
    }

    #[test]
    fn a_path_stays_one_shell_word() {
        assert_eq!(shell_word("/data"), "/data");
        assert_eq!(shell_word("/Ann's $disk"), r"'/Ann'\''s $disk'");
    }
}
