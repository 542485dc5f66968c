//! One request to a broker's `admin.listener`. It goes there directly, whatever proxy the environment names.

use std::time::Duration;

use anyhow::{Context as _, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::header::HOST;
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::admin::ErrorBody;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct AdminAddress {
    /// The broker's admin.listener
    #[arg(
        long,
        global = true,
        env = "CORELANE_ADMIN",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9644",
        value_parser = address,
        display_order = 100
    )]
    admin: Authority,
}

fn address(text: &str) -> Result<Authority, &'static str> {
    let bare = text.strip_prefix("http://").map_or(text, |rest| rest.trim_end_matches('/'));
    let is_whole = |it: &Authority| it.port_u16().is_some() && !it.host().is_empty() && !bare.contains('@');
    bare.parse().ok().filter(is_whole).ok_or("expected HOST:PORT")
}

pub fn encode(part: &[u8]) -> String {
    percent_encode(part, NON_ALPHANUMERIC).to_string()
}

impl AdminAddress {
    /// Any answer but a success is an error, in the broker's words.
    pub async fn ask(&self, method: Method, path: &str) -> anyhow::Result<Response<Bytes>> {
        let address = self.admin.as_str();
        let request = Request::builder().method(method).uri(path).header(HOST, address).body(Empty::<Bytes>::new());
        let request = request.context("cannot put that in a URL")?;
        let connect = async { anyhow::Ok(timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??) };
        let stream = connect.await.with_context(|| format!("cannot reach {address}, which --admin names"))?;
        // Without its source, so that a broken connection is not taken for a closed standard output.
        let response = exchange(stream, request).await.map_err(|error| {
            anyhow!("no HTTP answer from {address} ({error}); is the broker up, and is that its admin.listener?")
        })?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(match serde_json::from_slice(response.body()) {
                Ok(ErrorBody { error }) => anyhow!(error),
                Err(_) => anyhow!("{address} answered {status}"),
            }),
        }
    }
}

async fn exchange(stream: TcpStream, request: Request<Empty<Bytes>>) -> hyper::Result<Response<Bytes>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}
