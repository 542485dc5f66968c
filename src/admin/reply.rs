//! The forms of an answer.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use hyper::{Response, StatusCode};
use serde::{Deserialize, Serialize};

pub type Reply = Response<Full<Bytes>>;

#[derive(Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: String,
}

pub struct Refusal {
    status: StatusCode,
    error: String,
}

impl Refusal {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string() }
    }

    pub fn bad_request(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn unavailable(error: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub fn no_topic(name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("topic {name} does not exist"))
    }

    pub fn body(self) -> String {
        json_line(&ErrorBody { error: self.error })
    }

    pub fn into_reply(self) -> Reply {
        let status = self.status;
        let mut reply = typed("application/json", self.body().into());
        *reply.status_mut() = status;
        if status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Basic realm="corelane", charset="UTF-8""#);
            reply.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        reply
    }
}

pub fn json(value: &impl Serialize) -> Reply {
    typed("application/json", json_line(value).into())
}

/// Producers choose the bytes of a value, so no browser may guess that they are a page.
pub fn typed(content_type: &'static str, body: Bytes) -> Reply {
    let mut reply = Response::new(Full::new(body));
    let headers = [(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}

fn json_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our types have only strings for keys") + "\n"
}
