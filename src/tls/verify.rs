//! Whom to believe. These are rustls's checks, with two of Java's habits that Kafka's users rely on: a certificate
//! that is itself in the trust store needs no issuer, and one without DNS names is for the host in its common name.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

use super::certificate::Certificate;
use super::settings::{ClientAuth, Settings};
use super::subject::common_name;
use super::wording::{ANCIENT, AUTHORITY, flaw};

#[derive(Debug)]
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    authorities: Arc<RootCertStore>,
    /// A Java client shows only a certificate whose issuer is named here.
    issuers: Vec<DistinguishedName>,
    /// `None` without authorities.
    client_chains: Option<Arc<dyn ClientCertVerifier>>,
    provider: Arc<CryptoProvider>,
    requires_client: bool,
    checks_host_name: bool,
}

impl Trust {
    pub fn new(certificates: Vec<CertificateDer<'static>>, settings: &Settings) -> Self {
        let (mut authorities, mut issuers) = (RootCertStore::empty(), Vec::new());
        for (der, parsed) in certificates.iter().filter_map(|der| Some((der, Certificate::parse(der)?))) {
            // rustls would let any trusted certificate sign others, and so let its owner pose as anyone.
            let signs = parsed.is_authority() && authorities.add(der.clone()).is_ok();
            issuers.push(if signs { parsed.subject } else { parsed.issuer }.whole.to_vec().into());
        }
        let (authorities, provider) = (Arc::new(authorities), settings.provider.clone());
        Self {
            client_chains: WebPkiClientVerifier::builder_with_provider(authorities.clone(), provider.clone())
                .build()
                .ok(),
            certificates,
            authorities,
            issuers,
            provider,
            requires_client: settings.client_auth == ClientAuth::Required,
            checks_host_name: settings.checks_host_name,
        }
    }

    fn check<'a>(
        &self,
        der: &'a CertificateDer<'_>,
        now: UnixTime,
        check_chain: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Certificate<'a>, Error> {
        let certificate = Certificate::parse(der).ok_or(CertificateError::BadEncoding)?;
        let now = Timestamp::from_second(now.as_secs() as i64).unwrap_or(Timestamp::MAX);
        if certificate.is_ancient {
            return Err(flaw(ANCIENT.into()));
        } else if now > certificate.not_after {
            return Err(CertificateError::Expired.into());
        } else if now < certificate.not_before {
            return Err(CertificateError::NotValidYet.into());
        } else if self.certificates.iter().any(|trusted| trusted[..] == der[..]) {
            return Ok(certificate);
        } else if certificate.is_authority() {
            let is_self_signed = certificate.issuer.whole == certificate.subject.whole;
            return Err(if is_self_signed { CertificateError::UnknownIssuer.into() } else { flaw(AUTHORITY.into()) });
        }
        check_chain().map(|()| certificate)
    }

    /// rustls holds only alternative names against an authority's constraints.
    fn has_name_constraints(&self, chain: &[CertificateDer<'_>]) -> bool {
        let constrains = |der: &CertificateDer<'_>| Certificate::parse(der).is_none_or(|it| it.constrains_names());
        self.authorities.roots.iter().any(|root| root.name_constraints.is_some()) || chain.iter().any(constrains)
    }
}

fn is_named_in_subject(certificate: &Certificate<'_>, host: &ServerName<'_>) -> bool {
    let (ServerName::DnsName(host), Some(name)) = (host, common_name(certificate.subject)) else { return false };
    let matches = match (name.strip_prefix("*."), host.as_ref().split_once('.')) {
        (Some(domain), Some((_, own))) => domain.contains('.') && domain.eq_ignore_ascii_case(own),
        _ => name.eq_ignore_ascii_case(host.as_ref()),
    };
    matches && !certificate.has_dns_names()
}

/// The methods that both traits have.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, der, signature, &self.provider.signature_verification_algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, der, signature, &self.provider.signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = self.check(der, now, || {
            let (parsed, algorithms) = (der.try_into()?, self.provider.signature_verification_algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.authorities, chain, now, algorithms)
        })?;
        if self.checks_host_name && (!is_named_in_subject(&certificate, host) || self.has_name_constraints(chain)) {
            verify_server_name(&ParsedCertificate::try_from(der)?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        self.requires_client
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let check_chain = || {
            let chains = self.client_chains.as_ref().ok_or(CertificateError::UnknownIssuer)?;
            chains.verify_client_cert(der, chain, now).map(drop)
        };
        self.check(der, now, check_chain).map(|_| ClientCertVerified::assertion())
    }

    signature_checks!();
}
