//! Arguments that several commands share.

use std::path::{Path, PathBuf};

use crate::client::{Cluster, Options, Security};

#[derive(clap::Args)]
pub struct Brokers {
    /// Brokers to start from, separated by commas
    #[arg(
        short,
        long,
        global = true,
        visible_aliases = ["bootstrap-server", "broker-list"],
        env = "CORELANE_BROKERS",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9092",
        display_order = 100
    )]
    brokers: String,
    /// A file with settings for TLS and SASL, as in Kafka's client.properties
    #[arg(long, global = true, env = "CORELANE_COMMAND_CONFIG", value_name = "FILE", display_order = 101)]
    pub command_config: Option<PathBuf>,
}

impl Brokers {
    pub fn connect(&self) -> anyhow::Result<Cluster> {
        connect(&self.brokers, self.command_config.as_deref())
    }
}

pub fn connect(brokers: &str, config: Option<&Path>) -> anyhow::Result<Cluster> {
    let security = config.map(Security::from_file).transpose()?.unwrap_or_default();
    Ok(Cluster::connect(brokers, Options { security, ..Options::default() })?)
}

#[derive(Clone, Debug)]
pub struct Pair {
    pub name: String,
    pub value: String,
}

pub fn pair(text: &str) -> Result<Pair, String> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok(Pair { name: name.into(), value: value.into() })
}

/// Bytes that a shell makes hard to type. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Separator(pub Vec<u8>);

pub fn separator(text: &str) -> Result<Separator, String> {
    const ESCAPES: &str = r"a backslash must start \t, \n, \r, \0, \\ or \xNN";
    let hex = |digit: Option<u8>| char::from(digit?).to_digit(16);
    let mut input = text.bytes();
    let mut bytes = Vec::new();
    while let Some(byte) = input.next() {
        bytes.push(match (byte == b'\\').then(|| input.next()) {
            None => byte,
            Some(Some(b't')) => b'\t',
            Some(Some(b'n')) => b'\n',
            Some(Some(b'r')) => b'\r',
            Some(Some(b'0')) => 0,
            Some(Some(b'\\')) => b'\\',
            Some(Some(b'x')) => {
                hex(input.next()).zip(hex(input.next())).map(|(a, b)| (a * 16 + b) as u8).ok_or(ESCAPES)?
            }
            Some(_) => return Err(ESCAPES.into()),
        });
    }
    if bytes.is_empty() { Err("it may not be empty".into()) } else { Ok(Separator(bytes)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separators_take_escapes() {
        assert_eq!(separator(r"é\t\0\x1F\\"), Ok(Separator(b"\xc3\xa9\t\0\x1f\\".into())));
        for bad in ["", r"\", r"\q", r"\x1", r"\xzz"] {
            assert!(separator(bad).is_err(), "{bad}");
        }
    }
}
