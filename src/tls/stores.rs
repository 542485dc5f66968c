//! Reading key stores and trust stores, which must be PEM.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::certificate::{Certificate, Der};
use super::settings::Source;
use super::wording::ANCIENT;

const MAX_FILE_BYTES: u64 = 4 << 20;
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Keys,
    Trust,
}

#[derive(Default)]
struct Pem {
    keys: Vec<PrivateKeyDer<'static>>,
    certificates: Vec<CertificateDer<'static>>,
}

/// The key and its chain, unless there is no key store.
pub fn identity(sources: &[Source], provider: &CryptoProvider) -> Result<Option<CertifiedKey>, String> {
    let (Some(key_source), Some(chain_source)) = (sources.first(), sources.last()) else { return Ok(None) };
    let mut pem = Pem::default();
    sources.iter().try_for_each(|source| pem.add(source, Kind::Keys))?;
    let [key] = <[_; 1]>::try_from(pem.keys).map_err(|keys| {
        format!("{key_source} holds {} private keys; a key store needs one, and its certificates", keys.len())
    })?;
    let completed = pem.certificates.iter().filter_map(|certificate| with_public_key(&key, certificate));
    let mut forms = [key.clone_key()].into_iter().chain(completed);
    let key = forms.find_map(|form| provider.key_provider.load_private_key(form).ok()).ok_or_else(|| {
        format!("the key in {key_source} cannot be used: expected RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
    })?;
    let mut chain = pem.certificates;
    let is_own = |it: &CertificateDer<'static>| CertifiedKey::new(vec![it.clone()], key.clone()).keys_match().is_ok();
    match chain.iter().position(is_own) {
        Some(own) => chain[..=own].rotate_right(1),
        None if chain.first().and_then(|first| Certificate::parse(first)).is_some_and(|first| first.is_ancient) => {
            return Err(format!("the certificate in {chain_source} {ANCIENT}"));
        }
        None => return Err(format!("{chain_source} holds no certificate that belongs to the private key")),
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// Java stores an EC key without its public half, which ring needs, and checks against the private one.
fn with_public_key(key: &PrivateKeyDer<'_>, certificate: &[u8]) -> Option<PrivateKeyDer<'static>> {
    const SEQUENCE: u8 = 0x30;
    const PUBLIC_KEY: u8 = 0xa1;
    let wrap = |tag, content: &[u8]| match u8::try_from(content.len()).ok()? {
        length @ ..=0x7f => Some([&[tag, length], content].concat()),
        length => Some([&[tag, 0x81, length], content].concat()),
    };
    let sec1 = match key {
        PrivateKeyDer::Pkcs8(_) => Der::first(key.secret_der())?.parts().nth(2)?.content,
        _ => key.secret_der(),
    };
    let mut parts = Der::first(sec1)?.parts();
    let public = wrap(PUBLIC_KEY, Certificate::parse(certificate)?.public_key.whole)?;
    let completed = wrap(SEQUENCE, &[parts.next()?.whole, parts.next()?.whole, &public].concat())?;
    Some(PrivateKeyDer::Sec1(completed.into()))
}

pub fn expiry(identity: &CertifiedKey) -> Option<Timestamp> {
    Some(Certificate::parse(identity.cert.first()?)?.not_after)
}

pub fn trusted(source: &Source) -> Result<Vec<CertificateDer<'static>>, String> {
    let mut pem = Pem::default();
    pem.add(source, Kind::Trust)?;
    if pem.certificates.is_empty() { Err(format!("{source} holds no certificate")) } else { Ok(pem.certificates) }
}

/// What stands in for Java's own trust store.
pub fn system_bundle() -> Option<Source> {
    let named = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    let path = named.into_iter().chain(SYSTEM_BUNDLES.map(PathBuf::from)).find(|path| path.is_file())?;
    Some(Source::File { setting: "the system's authorities".into(), path })
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    Ok(bytes)
}

impl Pem {
    /// Not by lines, since a value in a properties file loses its line breaks.
    fn add(&mut self, source: &Source, kind: Kind) -> Result<(), String> {
        let (bytes, path) = match source {
            Source::File { path, .. } => {
                (read(path).map_err(|error| format!("cannot read {source}: {error}"))?, path.as_path())
            }
            Source::Inline(value) => (value.text.clone().into_bytes(), Path::new("KEY.pem")),
        };
        let convert = |what: &str, command: String| {
            let pem = quoted(path, ".pem");
            format!("{source} is {what}, and Corelane reads only plain PEM. Use {pem}, made by: {command}")
        };
        if let Some((what, command)) = conversion(&bytes, path, kind) {
            return Err(convert(what, command));
        }
        for section in String::from_utf8_lossy(&bytes).split("-----BEGIN ").skip(1) {
            let damaged = || format!("{source} has a PEM section that is damaged or cut short");
            let (label, rest) = section.split_once("-----").ok_or_else(damaged)?;
            let (body, _) = rest.split_once("-----END ").ok_or_else(damaged)?;
            let der = || BASE64_STANDARD.decode(body.split_whitespace().collect::<String>()).map_err(|_| damaged());
            match label {
                "CERTIFICATE" | "X509 CERTIFICATE" => {
                    let der = Some(der()?).filter(|der| Certificate::parse(der).is_some());
                    self.certificates.push(der.ok_or_else(damaged)?.into());
                }
                _ if kind == Kind::Trust => {}
                _ if label == "ENCRYPTED PRIVATE KEY" || body.contains(",ENCRYPTED") => {
                    let (old, new) = (quoted(path, ""), quoted(path, ".pem"));
                    let certificates = format!("sed -n '/BEGIN CERT/,/END CERT/p' {old} >> {new}");
                    return Err(convert("encrypted", format!("openssl pkey -in {old} -out {new} && {certificates}")));
                }
                "PRIVATE KEY" => self.keys.push(PrivateKeyDer::Pkcs8(der()?.into())),
                "RSA PRIVATE KEY" => self.keys.push(PrivateKeyDer::Pkcs1(der()?.into())),
                "EC PRIVATE KEY" => self.keys.push(PrivateKeyDer::Sec1(der()?.into())),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Judged by content: Java reads either kind of store under either `type`, so that setting says little.
fn conversion(bytes: &[u8], path: &Path, kind: Kind) -> Option<(&'static str, String)> {
    let (old, p12, new) = (quoted(path, ""), quoted(path, ".p12"), quoted(path, ".pem"));
    Some(match (bytes, kind) {
        ([0xfe, 0xed, 0xfe, 0xed, ..], Kind::Keys) => {
            let export =
                format!("keytool -importkeystore -srckeystore {old} -destkeystore {p12} -deststoretype PKCS12");
            ("a JKS store", format!("{export} && openssl pkcs12 -in {p12} -nodes -out {new}"))
        }
        ([0xfe, 0xed, 0xfe, 0xed, ..], Kind::Trust) => {
            ("a JKS store", format!("keytool -list -rfc -keystore {old} > {new}"))
        }
        _ if Certificate::parse(bytes).is_some() => {
            ("a certificate in DER", format!("openssl x509 -inform DER -in {old} -out {new}"))
        }
        ([0x30, 0x80..=0x83, ..], _) => {
            let keys = if kind == Kind::Keys { "-nodes" } else { "-nokeys" };
            ("a PKCS#12 store", format!("openssl pkcs12 -in {old} {keys} -out {new}"))
        }
        _ => return None,
    })
}

/// For a shell.
fn quoted(path: &Path, suffix: &str) -> String {
    format!("'{}{suffix}'", path.display().to_string().replace('\'', r"'\''"))
}
