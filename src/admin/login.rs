//! Who sends an HTTP request, by Basic credentials or a client certificate, and that user's ACLs.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use hyper::header::AUTHORIZATION;
use hyper::http::request::Parts;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::reply::Refusal;
use crate::broker::Node;
use crate::config::BrokerConfig;
use crate::security::acl::{Caller, Operation, Resource};
use crate::security::audit::{self, Escaped};
use crate::security::sasl::Realm;
use crate::security::scram::{Credential, Hash, Users};
use crate::security::{Principal, Secret};

const FAILURE_DELAY: Duration = Duration::from_millis(100);
const HASHING_INTERVAL: Duration = Duration::from_millis(25);

/// Passwords are hashed one at a time, and not before this. Each that waits holds one of the bounded connections.
static NEXT_HASHING: Mutex<Option<Instant>> = Mutex::const_new(None);

thread_local! {
    /// For each user, the fingerprint of the password that last fitted, and the credential that it fitted.
    static VERIFIED: RefCell<HashMap<String, (Secret, Credential)>> = RefCell::default();
}

/// The other end of a connection.
pub struct Peer {
    pub host: IpAddr,
    /// The user that its certificate stands for.
    pub certified: Option<String>,
}

/// Lets everyone through if every listener for clients does.
pub async fn admit(
    node: &Node,
    request: &Parts,
    peer: &Peer,
    operation: Operation,
    topic: &str,
) -> Result<(), Refusal> {
    if !is_guarded(&node.config) {
        return Ok(());
    }
    let unauthorized = |why: &str| Refusal::new(StatusCode::UNAUTHORIZED, why);
    let (image, host) = (node.on_shard(0, async |shard| shard.image()).await, peer.host);
    let user = match basic(request) {
        None => (peer.certified.clone())
            .ok_or_else(|| unauthorized("this route needs a user name and a password, or a client certificate"))?,
        Some((user, password)) => {
            if !has_password(&node.config, image.users(), &user, password).await {
                let line = format_args!("a login from {} failed: HTTP as {}", host.to_canonical(), Escaped(&user));
                audit::failed_login((host, &user), line);
                sleep(FAILURE_DELAY).await;
                return Err(unauthorized("the user name or the password is wrong"));
            }
            user
        }
    };
    let (caller, resource) = (Caller { principal: Principal::user(&user), host }, Resource::topic(topic));
    match image.permits(&node.config, &caller, operation, resource, "an HTTP request") {
        true => Ok(()),
        false => {
            Err(Refusal::new(StatusCode::FORBIDDEN, format!("{} lacks {operation} on {resource}", caller.principal)))
        }
    }
}

/// One such listener is enough, since an open one beside it is usually for a private network.
fn is_guarded(config: &BrokerConfig) -> bool {
    let needs_certificate = |name| config.transport.acceptor(name).is_some_and(|tls| tls.needs_certificate());
    config.access.authorizer.is_some()
        || config.listeners.iter().any(|it| it.protocol.has_sasl() || needs_certificate(&it.name))
}

fn basic(request: &Parts) -> Option<(String, Secret)> {
    let (scheme, token) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(token.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let (user, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
    Some((user.into(), Secret::new(password)))
}

async fn has_password(config: &BrokerConfig, stored: &Users, user: &str, password: Secret) -> bool {
    // The controller listener's users are no clients.
    let realms: Vec<&Realm> =
        config.listeners.iter().filter_map(|it| Some(&config.access.sasl.get(&it.name)?.realm)).collect();
    if realms.iter().any(|realm| realm.has_plain_password(user, password.expose())) {
        return true;
    }
    let (candidates, fingerprint) = (credentials(&realms, stored, user), password.fingerprint());
    let still_fits =
        |(known, credential): &(Secret, Credential)| *known == fingerprint && candidates.contains(credential);
    if VERIFIED.with_borrow(|verified| verified.get(user).is_some_and(still_fits)) {
        return true;
    }
    let mut turn = NEXT_HASHING.lock().await;
    sleep_until(turn.unwrap_or_else(Instant::now)).await;
    let hashing = move || candidates.into_iter().find(|credential| credential.has_password(password.expose()));
    let fitted = tokio::task::spawn_blocking(hashing).await.ok().flatten();
    *turn = Some(Instant::now() + HASHING_INTERVAL);
    fitted.map(|it| VERIFIED.with_borrow_mut(|verified| verified.insert(user.into(), (fingerprint, it)))).is_some()
}

/// With a decoy for each hash that the user lacks, so that an unknown user takes as long as a wrong password.
fn credentials(realms: &[&Realm], stored: &Users, user: &str) -> Vec<Credential> {
    let of_hash = |hash| {
        let found: Vec<_> = match stored.credential(user, hash) {
            Some(credential) => vec![credential.clone()],
            None => realms.iter().filter_map(|realm| realm.credential(stored, user, hash).cloned()).collect(),
        };
        if found.is_empty() { vec![stored.decoy(user, hash)] } else { found }
    };
    Hash::ALL.into_iter().flat_map(of_hash).collect()
}
