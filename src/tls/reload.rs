//! Following the files of the stores as they change. Connections that are open keep what they began with.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io, thread};

use jiff::Timestamp;
use rustls::sign::CertifiedKey;

use super::settings::{Settings, Source};
use super::stores;

const INTERVAL: Duration = Duration::from_secs(1);

/// The contents of the files, which show a change that times and links can hide.
type Contents = Vec<Option<Vec<u8>>>;

/// What rustls needs for one end of a connection.
pub trait Config: Sized + Send + Sync {
    /// The one that it uses, if any.
    fn truststore(settings: &Settings) -> Option<Source>;
    fn build(settings: &Settings, identity: Option<CertifiedKey>) -> Result<Self, String>;
}

pub struct Reloading<C> {
    /// What it serves, such as "listener SSL".
    purpose: String,
    pub(super) settings: Settings,
    /// Locked only to copy or replace the pointer.
    current: Mutex<Arc<C>>,
    tried: Mutex<Contents>,
    /// Of the certificate in `current`.
    expiry: Mutex<Option<Timestamp>>,
}

impl<C> fmt::Debug for Reloading<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TLS for {}", self.purpose)
    }
}

impl<C: Config> Reloading<C> {
    /// Reads the stores.
    pub fn load(purpose: String, settings: Settings) -> Result<Arc<Self>, String> {
        let tried = Self::contents(&settings).into();
        let (config, expiry) = Self::read(&settings).map_err(|why| format!("no TLS for {purpose}: {why}"))?;
        Ok(Arc::new(Self { purpose, settings, current: Arc::new(config).into(), tried, expiry: expiry.into() }))
    }

    pub fn config(&self) -> Arc<C> {
        lock(&self.current).clone()
    }

    fn read(settings: &Settings) -> Result<(C, Option<Timestamp>), String> {
        let identity = stores::identity(&settings.keystore, &settings.provider)?;
        let expiry = identity.as_ref().and_then(stores::expiry);
        Ok((C::build(settings, identity)?, expiry))
    }

    fn contents(settings: &Settings) -> Contents {
        let content = |source: &Source| match source {
            Source::File { path, .. } => stores::read(path).ok(),
            Source::Inline(_) => None,
        };
        settings.keystore.iter().chain(&C::truststore(settings)).map(content).collect()
    }
}

pub trait Reloadable: Send + Sync {
    fn purpose(&self) -> &str;
    /// Of the certificate in use, if there is one.
    fn expiry(&self) -> Option<Timestamp>;
    fn reload_if_changed(&self);
}

impl<C: Config> Reloadable for Reloading<C> {
    fn purpose(&self) -> &str {
        &self.purpose
    }

    fn expiry(&self) -> Option<Timestamp> {
        *lock(&self.expiry)
    }

    fn reload_if_changed(&self) {
        let contents = Self::contents(&self.settings);
        if std::mem::replace(&mut *lock(&self.tried), contents.clone()) == contents {
            return;
        }
        let outcome = Self::read(&self.settings).and_then(|(config, expiry)| match expiry {
            Some(expiry) if expiry < Timestamp::now() => Err(format!("the new certificate expired at {expiry}")),
            _ => Ok((Arc::new(config), expiry)),
        });
        match outcome {
            Ok((config, expiry)) => {
                *lock(&self.expiry) = expiry;
                let _old = std::mem::replace(&mut *lock(&self.current), config);
                tracing::info!("reloaded the certificates for {}", self.purpose);
            }
            Err(why) => tracing::error!("keeping the old certificates for {}: {why}", self.purpose),
        }
    }
}

/// Starts a thread that does so for as long as the process lives.
pub fn watch(all: Vec<Arc<dyn Reloadable>>) -> io::Result<()> {
    if all.is_empty() {
        return Ok(());
    }
    for one in &all {
        if let Some(expiry) = one.expiry().filter(|&expiry| expiry < Timestamp::now()) {
            tracing::warn!("the certificate for {} expired at {expiry}", one.purpose());
        }
    }
    let follow = move || {
        loop {
            thread::sleep(INTERVAL);
            all.iter().for_each(|one| one.reload_if_changed());
        }
    };
    thread::Builder::new().name("certificates".into()).spawn(follow).map(drop)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
