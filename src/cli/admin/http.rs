//! One request to a broker's `admin.listener`. It goes there directly, whatever proxy the environment names.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::admin::ErrorBody;
use crate::config::ClientSecurity;
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct AdminAddress {
    /// The broker's admin.listener, after https:// or http:// if the file's security.protocol does not fit it
    #[arg(
        long,
        global = true,
        env = "CORELANE_ADMIN",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9644",
        value_parser = address,
        display_order = 100
    )]
    admin: Address,
    /// A file with settings for TLS and the user's password, as in Kafka's client.properties
    #[arg(long, global = true, env = "CORELANE_COMMAND_CONFIG", value_name = "FILE", display_order = 101)]
    command_config: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Address {
    authority: Authority,
    /// `None` without a scheme.
    has_tls: Option<bool>,
}

pub fn address(text: &str) -> Result<Address, &'static str> {
    let (has_tls, bare) = match text.split_once("://") {
        Some((scheme @ ("http" | "https"), rest)) => (Some(scheme == "https"), rest.trim_end_matches('/')),
        _ => (None, text),
    };
    let is_whole = |it: &Authority| it.port_u16().is_some() && !it.host().is_empty() && !bare.contains('@');
    bare.parse().ok().filter(is_whole).map(|authority| Address { authority, has_tls }).ok_or("expected HOST:PORT")
}

pub fn encode(part: &[u8]) -> String {
    percent_encode(part, NON_ALPHANUMERIC).to_string()
}

impl AdminAddress {
    pub fn new(admin: Address, command_config: Option<PathBuf>) -> Self {
        Self { admin, command_config }
    }

    /// Any answer but a success is an error, in the broker's words.
    pub async fn ask(&self, method: Method, path: &str) -> anyhow::Result<Response<Bytes>> {
        let (address, security) = (self.admin.authority.as_str(), self.security()?);
        let mut request = Request::builder().method(method).uri(path).header(HOST, address);
        if let Some(login) = &security.login {
            let token = BASE64_STANDARD.encode([login.user.as_bytes(), b":", login.password.expose()].concat());
            request = request.header(AUTHORIZATION, format!("Basic {token}"));
        }
        let request = request.body(Empty::<Bytes>::new()).context("cannot put that in a URL")?;
        let connect = async { anyhow::Ok(timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??) };
        let stream = connect.await.with_context(|| format!("cannot reach {address}, which --admin names"))?;
        let response = match security.tls {
            None => exchange(stream, request).await,
            Some(connector) => {
                let name = tls::server_name(self.admin.authority.host())?;
                let shaken = timeout(CONNECT_TIMEOUT, TlsConnector::from(connector.config()).connect(name, stream));
                let stream = shaken.await.unwrap_or_else(|late| Err(late.into())).map_err(tls::explain_handshake);
                let hint = if self.admin.has_tls.is_none() { " (--admin http://... would do without)" } else { "" };
                exchange(stream.map_err(|error| anyhow!("no HTTPS with {address}: {error}{hint}"))?, request).await
            }
        };
        // Without its source, so that a broken connection is not taken for a closed standard output.
        let response = response.map_err(|error| match tls::explain_cause(&error) {
            Some(why) => anyhow!("no HTTPS with {address}: {why}"),
            None => {
                anyhow!("no HTTP answer from {address} ({error}); is the broker up, and is that its admin.listener?")
            }
        })?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(match serde_json::from_slice(response.body()) {
                Ok(ErrorBody { error }) => anyhow!(error),
                Err(_) => anyhow!("{address} answered {status}"),
            }),
        }
    }

    fn security(&self) -> anyhow::Result<ClientSecurity> {
        Ok(match (&self.command_config, self.admin.has_tls) {
            (Some(path), has_tls) => ClientSecurity::from_file_with(path, has_tls)?,
            (None, Some(true)) => ClientSecurity::with_default_tls()?,
            (None, _) => ClientSecurity::default(),
        })
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Empty<Bytes>>,
) -> hyper::Result<Response<Bytes>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}
