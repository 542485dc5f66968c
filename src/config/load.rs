//! From a file and `--set` arguments to a `BrokerConfig`, with what the user should be told about them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::given::Given;
use super::setting::Quoted;
use super::{
    AccessConfig, BrokerConfig, Notice, Overrides, TransportConfig, notice, properties, support, table, transport,
};

/// Far more than any real file, and little enough that a wrong path costs nothing.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub struct Loaded {
    pub config: BrokerConfig,
    /// To be logged once, at the start.
    pub notices: Vec<Notice>,
}

/// Each message is complete, so there is no source to print after it.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the settings in {path:?}: {why}")]
    File { path: PathBuf, why: String },
    #[error("{0}")]
    Invalid(String),
}

/// Reads the settings of a broker that is about to start. Each of `overrides` is `KEY=VALUE`, and wins over the file.
pub fn load(file: Option<&Path>, overrides: &[String]) -> Result<Loaded, ConfigError> {
    load_with(file, overrides, |config, settings| {
        transport::refuse_unknown(settings)?;
        support::check(config)?;
        config.access = AccessConfig::new(config)?;
        config.transport = TransportConfig::new(config)?;
        Ok(())
    })
}

/// As `load`, but accepts a file meant for Apache Kafka or for a cluster. No broker may be started from the result.
pub fn load_for_inspection(file: Option<&Path>, overrides: &[String]) -> Result<Loaded, ConfigError> {
    load_with(file, overrides, |_, _| Ok(()))
}

fn load_with(
    file: Option<&Path>,
    overrides: &[String],
    complete: impl FnOnce(&mut BrokerConfig, &Overrides) -> Result<(), ConfigError>,
) -> Result<Loaded, ConfigError> {
    let mut settings = Overrides::new();
    if let Some(path) = file {
        settings.extend(read_pairs(path)?);
    }
    let empty_file = file.filter(|_| settings.is_empty());
    for pair in overrides {
        let Some((name, value)) = pair.split_once('=') else {
            return Err(ConfigError::Invalid(format!("--set needs KEY=VALUE, but got {}", Quoted(pair))));
        };
        settings.insert(name.trim().into(), value.into());
    }

    let mut given = Given::default();
    for (name, value) in &settings {
        if let Some(setting) = table::BROKER.get(name.as_str()) {
            given.0.insert(name.clone(), setting.check(value).map_err(ConfigError::Invalid)?);
        } else if table::ignored(name).is_some() {
            given.0.insert(name.clone(), value.trim().into());
        }
    }
    let mut config = BrokerConfig::new(given)?;
    complete(&mut config, &settings)?;
    let mut notices = notice::at_start(&settings, &config);
    notices.extend(empty_file.map(|path| Notice::warning(format!("{path:?} has no settings, so the defaults apply"))));
    notices.extend(config.transport.warnings.iter().cloned().map(Notice::warning));
    Ok(Loaded { config, notices })
}

pub(super) fn read_pairs(path: &Path) -> Result<Vec<(String, String)>, ConfigError> {
    let pairs = read(path).map_err(|error| error.to_string()).and_then(|bytes| properties::parse(&bytes));
    pairs.map_err(|why| ConfigError::File { path: path.into(), why })
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB, so it is hardly a properties file"));
    }
    Ok(bytes)
}
