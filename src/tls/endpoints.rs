//! The two ends of TLS. Neither resumes sessions, so each connection is judged by the stores as they are now.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, CommonState, ServerConfig, ServerConnection};

use super::certificate::Certificate;
use super::reload::{Config, Reloading};
use super::settings::{ClientAuth, Settings, Source};
use super::verify::Trust;
use super::wording::failure;
use super::{Session, stores, subject};

pub type Acceptor = Reloading<ServerConfig>;
pub type Connector = Reloading<ClientConfig>;

impl Config for ServerConfig {
    fn truststore(settings: &Settings) -> Option<Source> {
        settings.truststore.clone().filter(|_| settings.client_auth != ClientAuth::None)
    }

    fn build(settings: &Settings, identity: Option<CertifiedKey>) -> Result<Self, String> {
        let identity = identity.ok_or("there is no key: set ssl.keystore.location to a PEM file")?;
        let builder = Self::builder_with_provider(settings.provider.clone());
        let builder = builder.with_protocol_versions(&settings.versions).map_err(|error| error.to_string())?;
        let builder = match Self::truststore(settings) {
            Some(source) => {
                builder.with_client_cert_verifier(Arc::new(Trust::new(stores::trusted(&source)?, settings)))
            }
            None if settings.client_auth == ClientAuth::None => builder.with_no_client_auth(),
            None => return Err("ssl.client.auth needs ssl.truststore.location, to know whom to let in".into()),
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(config)
    }
}

impl Config for ClientConfig {
    fn truststore(settings: &Settings) -> Option<Source> {
        settings.truststore.clone().or_else(stores::system_bundle)
    }

    fn build(settings: &Settings, identity: Option<CertifiedKey>) -> Result<Self, String> {
        let trusted = Self::truststore(settings).as_ref().map(stores::trusted).transpose()?.unwrap_or_default();
        let builder = Self::builder_with_provider(settings.provider.clone());
        let builder = builder.with_protocol_versions(&settings.versions).map_err(|error| error.to_string())?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(Trust::new(trusted, settings)));
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

impl Acceptor {
    pub fn start(&self) -> io::Result<Session> {
        ServerConnection::new(self.config()).map(|it| Session::new(it.into())).map_err(|error| failure(&error))
    }

    pub fn handshake_timeout(&self) -> Duration {
        self.settings.handshake_timeout
    }

    pub fn needs_certificate(&self) -> bool {
        self.settings.client_auth == ClientAuth::Required
    }

    /// The user that the client's certificate stands for, if it showed one. The handshake must be complete.
    pub fn user(&self, connection: &CommonState) -> io::Result<Option<String>> {
        let Some(der) = connection.peer_certificates().and_then(<[_]>::first) else { return Ok(None) };
        let subject = Certificate::parse(der).and_then(|certificate| subject::rfc_2253(certificate.subject));
        let subject = subject.ok_or_else(|| io::Error::other("its certificate has a malformed subject"))?;
        let unmatched = || io::Error::other(format!("none of ssl.principal.mapping.rules matches {subject:?}"));
        self.settings.principal_rules.apply(&subject).ok_or_else(unmatched).map(Some)
    }
}

impl Connector {
    pub fn start(&self, host: &str) -> io::Result<Session> {
        let connection = ClientConnection::new(self.config(), server_name(host)?);
        connection.map(|it| Session::new(it.into())).map_err(|error| failure(&error))
    }
}

/// `host` may be IPv6 in brackets.
pub fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    let bare = host.trim_matches(['[', ']']).split('%').next().unwrap_or_default();
    ServerName::try_from(bare.to_owned()).map_err(|_| io::Error::other(format!("{host:?} is no host name for TLS")))
}
