//! Reading a password from anywhere but the command line, which every user of the host can see.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context as _, ensure};

use crate::security::Secret;

const VARIABLE: &str = "CORELANE_NEW_PASSWORD";
const MAX_BYTES: u64 = 4096;

/// From the first there is of `file`, the variable and standard input.
pub fn read(file: Option<&Path>) -> anyhow::Result<Secret> {
    let password = match (file, std::env::var_os(VARIABLE)) {
        (Some(path), _) => {
            std::fs::File::open(path).and_then(whole).with_context(|| format!("cannot read {path:?}"))?
        }
        (None, Some(value)) => value.into_vec(),
        (None, None) if io::stdin().is_terminal() => {
            let typed = prompt("Password: ")?;
            ensure!(typed == prompt("Once more: ")?, "the two passwords differ");
            typed
        }
        (None, None) => whole(io::stdin())?,
    };
    let text = String::from_utf8(password).ok().context("the password is not UTF-8")?;
    let line = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(!line.is_empty(), "the password is empty");
    ensure!(line.len() < MAX_BYTES as usize, "the password has {MAX_BYTES} bytes or more");
    ensure!(!line.contains(['\r', '\n', '\0']), "the password must be one line of text");
    Ok(Secret::new(line))
}

fn whole(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(2 * MAX_BYTES).read_to_end(&mut bytes).map(|_| bytes)
}

fn prompt(text: &str) -> io::Result<Vec<u8>> {
    let mut settings = MaybeUninit::uninit();
    // SAFETY: the pointer is to room for a termios, which is read only if the call has filled it.
    let before = unsafe {
        nix::errno::Errno::result(libc::tcgetattr(libc::STDIN_FILENO, settings.as_mut_ptr()))?;
        settings.assume_init()
    };
    // SAFETY: the call only reads the termios that it is lent.
    let apply =
        |settings| nix::errno::Errno::result(unsafe { libc::tcsetattr(libc::STDIN_FILENO, libc::TCSANOW, &settings) });
    apply(libc::termios { c_lflag: before.c_lflag & !libc::ECHO | libc::ECHONL, ..before })?;
    let mut line = Vec::new();
    let read = write!(io::stderr(), "{text}").and_then(|()| io::stdin().lock().read_until(b'\n', &mut line));
    apply(before)?;
    read.map(|_| line)
}
