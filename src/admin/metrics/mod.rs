//! `GET /metrics`

mod cluster;
mod host;
mod lag;
mod requests;
mod shards;
mod source;
mod topics;

use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{join, join_all};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use self::host::HostReport;
pub use self::host::note_preflight;
use self::source::Source;
use super::reply::{self, Reply};
use super::{Admin, Phase};
use crate::broker::{Node, Shard, ShardReport};
use crate::cluster::ControlView;
use crate::config::BrokerConfig;
use crate::metrics::{Counter, Exposition};
use crate::net::FrameMemory;

/// Between two scrapes, so that asking without pause cannot keep the shards busy.
const REST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Scraper {
    pub(super) subject: OnceLock<(Arc<BrokerConfig>, ControlView)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Known from when the broker first serves, and kept while it stops.
    node: Option<Node>,
    shards: Vec<Source<ShardReport>>,
    host: Source<HostReport>,
    last: Option<Scrape>,
}

struct Scrape {
    began: Instant,
    ended: Instant,
    text: Bytes,
}

/// One scrape runs at a time, and serves all who asked before it began.
pub async fn get(admin: &Admin) -> Reply {
    let asked = Instant::now();
    let mut state = admin.scraper.state.lock().await;
    let scrape = match state.last.take() {
        Some(last) if last.began >= asked => last,
        last => {
            sleep_until(last.map_or(asked, |last| last.ended + REST)).await;
            let began = Instant::now();
            let text = state.scrape(admin.phase(), admin.scraper.subject.get()).await.into();
            Scrape { began, ended: Instant::now(), text }
        }
    };
    reply::typed("text/plain; version=0.0.4; charset=utf-8", state.last.insert(scrape).text.clone())
}

impl State {
    async fn scrape(&mut self, phase: Phase, subject: Option<&(Arc<BrokerConfig>, ControlView)>) -> String {
        let out = &mut Exposition::default();
        out.gauge("corelane_build_info", "Always 1.").sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
        let is_serving = matches!(phase, Phase::Serving(_) | Phase::Controlling);
        out.gauge("corelane_serving", "0 while the node starts or stops.").value(u8::from(is_serving));
        for &(counter, name, help) in Counter::ALL {
            out.counter(name, help).value(counter.total());
        }
        if let Phase::Serving(node) = phase {
            self.shards.resize_with(node.mailboxes.len(), Source::default);
            self.node = Some(node);
        }
        let config = subject.map(|(config, _)| config.clone());
        let shards = self.node.iter().flat_map(|node| {
            let report = async |shard: Rc<Shard>| {
                let mut report = shard.report().await;
                report.memory.extend(FrameMemory::use_on_this_shard().map(|(used, limit)| ("requests", used, limit)));
                report
            };
            (0..).map(move |index| move || node.on_shard(index, report))
        });
        let shards = self.shards.iter_mut().zip(shards).map(|(source, ask)| source.refresh(ask));
        join(join_all(shards), self.host.refresh(|| host::inspect(config))).await;

        host::write(out, &self.host);
        if let Some((config, control)) = subject {
            host::write_certificates(out, config);
            let image = control.image();
            cluster::write(out, config, &image, control.is_active_controller());
            if let Some(node) = &self.node {
                let reports: Vec<_> = self.shards.iter().filter_map(Source::latest).collect();
                shards::write(out, &self.shards, &reports);
                requests::write(out, &reports);
                let topics = topics::write(out, &image, &reports);
                let lags = lag::write(out, node, &image, &self.shards).await;
                out.gauge("corelane_metrics_omitted", "What this page leaves out, to stay within its limits.");
                out.by("kind", [("topics", topics)].into_iter().chain(lags));
            }
        }
        std::mem::take(out).finish()
    }
}
