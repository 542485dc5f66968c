//! From a request's method and path to its handler.

use hyper::header::{ALLOW, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;

use super::login::Peer;
use super::reply::{Refusal, Reply};
use super::{Admin, Phase, compaction, keys, login, metrics, ready};
use crate::security::acl::Operation;

enum Route<'a> {
    Metrics,
    Ready,
    Key { topic: &'a str, key: &'a str },
    Compaction { topic: &'a str },
}

impl<'a> Route<'a> {
    fn parse(path: &'a str) -> Option<Self> {
        // The key is all the rest, slashes too.
        match path.splitn(6, '/').collect::<Vec<_>>()[..] {
            ["", "metrics"] => Some(Self::Metrics),
            ["", "v1", "ready"] => Some(Self::Ready),
            ["", "v1", "topics", topic, "keys", key] => Some(Self::Key { topic, key }),
            ["", "v1", "topics", topic, "compaction"] => Some(Self::Compaction { topic }),
            _ => None,
        }
    }

    /// The right, and the topic on which it is needed.
    fn needs(&self, method: &Method) -> Option<(Operation, &'a str)> {
        match *self {
            Self::Metrics | Self::Ready => None,
            Self::Key { topic, .. } => Some((Operation::Read, topic)),
            Self::Compaction { topic } if method == Method::POST => Some((Operation::Alter, topic)),
            Self::Compaction { topic } => Some((Operation::Describe, topic)),
        }
    }

    fn methods(&self) -> &'static str {
        match self {
            Self::Metrics | Self::Ready | Self::Key { .. } => "GET, HEAD",
            Self::Compaction { .. } => "GET, HEAD, POST",
        }
    }
}

pub async fn answer(admin: &Admin, request: &Parts, peer: &Peer) -> Reply {
    let Some(route) = Route::parse(request.uri.path()) else {
        let routes = "/metrics, /v1/ready, /v1/topics/{topic}/keys/{key} and /v1/topics/{topic}/compaction";
        return Refusal::new(StatusCode::NOT_FOUND, format!("no such route; there are {routes}")).into_reply();
    };
    let allowed = route.methods();
    if !allowed.split(", ").any(|method| method == request.method) {
        let mut reply =
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {allowed}")).into_reply();
        reply.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
        return reply;
    }
    handle(admin, route, request, peer).await.unwrap_or_else(Refusal::into_reply)
}

async fn handle(admin: &Admin, route: Route<'_>, request: &Parts, peer: &Peer) -> Result<Reply, Refusal> {
    let node = match admin.phase() {
        _ if matches!(route, Route::Metrics) => return Ok(metrics::get(admin).await),
        Phase::Starting => return Err(Refusal::unavailable("the broker is starting")),
        Phase::Waiting(what) => return Err(Refusal::unavailable(format!("waiting for {what}"))),
        Phase::Controlling if matches!(route, Route::Ready) => return Ok(ready::yes()),
        Phase::Controlling => return Err(Refusal::bad_request("this node is only a controller; ask a broker")),
        Phase::Stopping => return Err(Refusal::unavailable("the broker is stopping")),
        Phase::Serving(node) => node,
    };
    if let Some((operation, topic)) = route.needs(&request.method) {
        login::admit(&node, request, peer, operation, &text(topic)?).await?;
    }
    let query = request.uri.query().unwrap_or_default();
    match route {
        Route::Metrics => Ok(metrics::get(admin).await),
        Route::Ready => ready::check(&node).await,
        Route::Key { topic, key } => keys::get(&node, &text(topic)?, decode(key)?.into(), query).await,
        // Ignoring `?partition=N` would compact more than was asked for.
        Route::Compaction { .. } if !query.is_empty() => Err(Refusal::bad_request("this route takes no parameters")),
        Route::Compaction { topic } if request.method == Method::POST => compaction::run(&node, &text(topic)?).await,
        Route::Compaction { topic } => compaction::status(&node, &text(topic)?).await,
    }
}

/// A stray `%` is refused: it means that the key was not encoded, and another might be answered for it.
fn decode(encoded: &str) -> Result<Vec<u8>, Refusal> {
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit));
    match encoded.split('%').skip(1).all(is_escape) {
        true => Ok(percent_decode_str(encoded).collect()),
        false => Err(Refusal::bad_request("each % in the path needs two hexadecimal digits; write % itself as %25")),
    }
}

fn text(encoded: &str) -> Result<String, Refusal> {
    Ok(String::from_utf8_lossy(&decode(encoded)?).into_owned())
}
