//! The way from a connection to a group's coordinator.

use std::rc::Rc;

use kafka_protocol::ResponseError;

use crate::api::handler::Context;
use crate::cluster::OFFSETS_TOPIC;
use crate::coordinator::{self, Host, Name};
use crate::group::{Caller, Groups, Viewer};

pub fn caller(cx: &Context) -> Caller {
    // The slash is how Java prints an address, and tools expect it.
    let host = Name::new(&format!("/{}", cx.client.peer.ip().to_canonical()));
    let viewer = || Viewer { config: cx.shard().node.config.clone(), caller: cx.client.caller.borrow().clone() };
    Caller { client_id: Name::new(&cx.client_id), host, version: cx.version, viewer: cx.has_authorizer().then(viewer) }
}

pub fn home(cx: &Context, group_id: &str) -> i32 {
    cx.shard().with_image(|image| coordinator::home(image, OFFSETS_TOPIC, group_id))
}

pub async fn on_host<T, F>(
    cx: &Context,
    home: i32,
    task: impl FnOnce(Rc<Host<Groups>>) -> F + Send + 'static,
) -> Result<T, ResponseError>
where
    T: Send + 'static,
    F: Future<Output = Result<T, ResponseError>> + 'static,
{
    cx.on_owner(OFFSETS_TOPIC, home, move |shard| async move { task(shard.groups.host(home)?).await }).await
}

pub async fn ask<T, E>(
    cx: &Context,
    home: i32,
    input: impl FnOnce(&mut Groups) -> Result<T, E> + Send + 'static,
) -> Result<T, E>
where
    T: Send + 'static,
    E: From<ResponseError> + Send + 'static,
{
    on_host(cx, home, |host| async move { host.ask(input).await }).await?
}
