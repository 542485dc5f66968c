//! What `sysctl.d` and `/etc/sysctl.conf` will set at the next boot.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::path::{Path, PathBuf};

use crate::host::Host;

/// Where fixes are meant to go.
pub(crate) const OWN_FILE: &str = "/etc/sysctl.d/90-corelane.conf";
const LEGACY_FILE: &str = "/etc/sysctl.conf";
/// Of two files with one name, the one in the earlier directory counts.
const DIRECTORIES: [&str; 5] =
    ["/etc/sysctl.d", "/run/sysctl.d", "/usr/local/lib/sysctl.d", "/usr/lib/sysctl.d", "/lib/sysctl.d"];

/// A line that is not blank or a comment.
#[derive(Debug)]
pub(crate) struct Line {
    file: PathBuf,
    number: usize,
    /// In `/etc/sysctl.conf` with no link to it from `sysctl.d`: `sysctl --system` applies it, systemd does not.
    pub unlinked: bool,
    text: String,
    /// With `/` between its parts. It may be a glob.
    key: String,
    /// `None` if the line has no `=`.
    value: Option<String>,
}

/// All lines, in the order in which they are applied.
#[derive(Debug, Default)]
pub(crate) struct BootSettings(Vec<Line>);

impl Line {
    pub fn place(&self) -> String {
        format!("{}:{}", self.file.display(), self.number)
    }

    pub fn overrides_own_file(&self) -> bool {
        self.unlinked || self.file.file_name() > Path::new(OWN_FILE).file_name()
    }

    /// The leading numbers of the value. The kernel takes as many as it needs and never sees the rest.
    pub fn numbers(&self) -> Vec<u64> {
        self.value.iter().flat_map(|value| value.split_ascii_whitespace()).map_while(kernel_number).collect()
    }

    fn excludes_from_globs(&self) -> bool {
        self.value.is_none() && self.text.starts_with('-')
    }

    fn glob_matches(&self, path: &str) -> bool {
        if !self.key.contains(['*', '?', '[']) {
            return false;
        }
        let (Ok(pattern), Ok(path)) = (CString::new(self.key.as_str()), CString::new(path)) else { return false };
        // SAFETY: both strings end in NUL and outlive the call.
        unsafe { libc::fnmatch(pattern.as_ptr(), path.as_ptr(), libc::FNM_PATHNAME) == 0 }
    }
}

/// The kernel reads numbers as C does, so `010` is eight.
fn kernel_number(word: &str) -> Option<u64> {
    let (digits, radix) = match word.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&word[2..], 16),
        [b'0', ..] => (word, 8),
        _ => (word, 10),
    };
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

impl BootSettings {
    /// A file that cannot be read predicts nothing. That includes a link to `/dev/null`, which masks its name.
    pub fn read(host: &Host) -> Self {
        let mut files: BTreeMap<OsString, PathBuf> = BTreeMap::new();
        for directory in DIRECTORIES.map(Path::new) {
            for name in host.list(directory).unwrap_or_default() {
                let bytes = name.as_encoded_bytes();
                if bytes.ends_with(b".conf") && !bytes.starts_with(b".") {
                    files.entry(name.clone()).or_insert_with(|| directory.join(name));
                }
            }
        }
        let mut settings = Self::default();
        for file in files.values() {
            settings.add(file, &host.text(file).unwrap_or_default(), false);
        }
        let legacy = host.resolve(Path::new(LEGACY_FILE));
        if files.values().all(|file| host.resolve(file) != legacy) {
            settings.add(Path::new(LEGACY_FILE), &host.text(LEGACY_FILE).unwrap_or_default(), true);
        }
        settings
    }

    fn add(&mut self, file: &Path, text: &str, unlinked: bool) {
        for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).map(str::trim_ascii).enumerate() {
            if line.is_empty() || line.trim_start_matches(['\u{feff}', '\u{fffd}', '\0']).starts_with(['#', ';']) {
                continue;
            }
            let (key, value) = line.split_once('=').map_or((line, None), |(key, value)| (key, Some(value)));
            self.0.push(Line {
                file: file.to_owned(),
                number: index + 1,
                unlinked,
                text: line.to_owned(),
                key: key.trim_start_matches('-').trim_ascii().trim_start_matches('/').replace('.', "/"),
                value: value.map(str::to_owned),
            });
        }
    }

    /// The line that has the last word on any of `keys`, and the key that it sets.
    /// A line that names a key beats any glob, wherever that stands.
    pub fn winner(&self, keys: &[&'static str], with_unlinked: bool) -> Option<(&'static str, &Line)> {
        let lines = || self.0.iter().enumerate().rev().filter(|(_, line)| with_unlinked || !line.unlinked);
        let last_for = |key: &'static str| {
            let path = key.replace('.', "/");
            let named =
                lines().find(|(_, line)| line.key == path && (line.value.is_some() || line.excludes_from_globs()));
            let (order, line) = named.or_else(|| lines().find(|(_, line)| line.glob_matches(&path)))?;
            // The kernel rejects a zero in the bytes form of a dirty limit.
            let rejected = line.numbers().first().is_none_or(|first| *first == 0 && key.ends_with("_bytes"));
            (!rejected).then_some((order, key, line))
        };
        keys.iter().filter_map(|key| last_for(key)).max_by_key(|(order, ..)| *order).map(|(_, key, line)| (key, line))
    }

    /// A line that is meant to set `key` and will not: a typed colon, quotes, capitals, a byte-order mark, UTF-16.
    pub fn mistyped(&self, key: &str) -> Option<&Line> {
        let path = key.replace('.', "/");
        self.0.iter().rev().find(|line| {
            let applies = line.key == path && (!line.numbers().is_empty() || line.excludes_from_globs());
            let plain = line.text.replace('\0', "").replace('/', ".").to_ascii_lowercase();
            let mut words =
                plain.split(|character: char| !character.is_ascii_alphanumeric() && !"._".contains(character));
            !applies && words.find(|word| word.contains('.')) == Some(key)
        })
    }
}
