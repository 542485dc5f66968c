//! Failures of TLS in words that name the usual cause. "It" is the other side.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use rustls::{AlertDescription, CertificateError, Error, InvalidMessage, OtherError};

pub const ANCIENT: &str = "is of X.509 version 1; issue it again with an extension, such as subjectAltName";
pub const AUTHORITY: &str =
    "is marked as an authority, and is not itself trusted; issue it again with basicConstraints=CA:FALSE";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Flaw(String);

/// `what` follows "its certificate".
pub fn flaw(what: String) -> Error {
    CertificateError::Other(OtherError(Arc::new(Flaw(what)))).into()
}

/// Its kind is `InvalidData`, which no error of a socket has.
pub fn failure(error: &Error) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, words(error))
}

/// For an error that may wrap one of rustls's.
pub fn explain(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(inner) => failure(inner),
        None => error,
    }
}

/// The failure of TLS that led to `error`, if one did.
pub fn explain_cause(error: &dyn std::error::Error) -> Option<String> {
    error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref().map(words)
}

/// For the side that began the handshake.
pub fn explain_handshake(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
            io::Error::other("it closed the connection during the handshake, as a port without TLS does")
        }
        _ => explain(error),
    }
}

fn words(error: &Error) -> String {
    match error {
        Error::InvalidCertificate(error) => format!("its certificate {}", certificate_words(error)),
        Error::NoCertificatesPresented => "it showed no certificate, and ssl.client.auth is required".into(),
        Error::InvalidMessage(InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion) => {
            "it does not speak TLS, and this side does".into()
        }
        Error::PeerIncompatible(why) => {
            format!("it shares no TLS version or cipher suite with this side ({why:?})")
        }
        Error::AlertReceived(alert) => {
            let meaning = match alert {
                AlertDescription::CertificateRequired => "it wants a client certificate; set ssl.keystore.location",
                AlertDescription::UnknownCA => "it does not trust the issuer of our certificate",
                AlertDescription::BadCertificate
                | AlertDescription::CertificateExpired
                | AlertDescription::CertificateUnknown
                | AlertDescription::DecryptError
                | AlertDescription::UnsupportedCertificate => "it does not accept our certificate",
                AlertDescription::HandshakeFailure | AlertDescription::ProtocolVersion => {
                    "it refused the handshake; compare ssl.enabled.protocols, ssl.cipher.suites and ssl.client.auth"
                }
                _ => "it ended TLS",
            };
            format!("{meaning} (TLS alert {alert:?})")
        }
        other => format!("TLS failed: {other}"),
    }
}

fn certificate_words(error: &CertificateError) -> String {
    match error {
        CertificateError::UnknownIssuer => {
            "has an unknown issuer; ssl.truststore.location must hold that issuer, or the certificate".into()
        }
        CertificateError::BadSignature => "is not signed by the authority of that name in the trust store".into(),
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => "has expired".into(),
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => "is not valid yet".into(),
        CertificateError::NotValidForNameContext { expected, presented } => {
            let names = presented.iter().map(|name| name.split(['(', ')']).nth(1).unwrap_or(name).trim_matches('"'));
            let names = names.collect::<Vec<_>>().join(", ");
            format!(
                "is not for the host name {}: its subjectAltName lists [{}]",
                expected.to_str(),
                names.escape_debug()
            )
        }
        CertificateError::Other(other) => match other.0.downcast_ref::<Flaw>() {
            Some(flaw) => flaw.to_string(),
            None => format!("is not acceptable: {other}"),
        },
        other => format!("is not acceptable: {other}"),
    }
}
