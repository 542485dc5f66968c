//! `corelane serve`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Context as _;
use nix::sys::signal::{SigSet, Signal};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use super::preflight;
use crate::config::{self, BrokerConfig};
use crate::runtime::raise_soft_limits;
use crate::server::{self, Events, Stopper};

/// Beyond this many waiting lines, the shards' lines are dropped.
const LOG_BACKLOG: usize = 4096;

/// Run the broker
#[derive(clap::Args)]
#[command(after_help = "Examples:
  corelane serve
  corelane serve --config server.properties
  corelane serve --set log.dirs=/srv/corelane --set listeners=PLAINTEXT://:9092")]
pub struct ServeArgs {
    /// Kafka's server.properties. Without one, the broker listens on 127.0.0.1:9092 and keeps its data in ./data
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A setting that overrides the file; may be repeated
    #[arg(long = "set", alias = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl ServeArgs {
    pub fn run(self) -> ExitCode {
        let started = Instant::now();
        let load = |()| config::load(self.config.as_deref(), &self.overrides);
        let loaded = match config::refuse_secret_arguments(&self.overrides).and_then(load) {
            Ok(loaded) => loaded,
            Err(error) => {
                let _ = writeln!(io::stderr(), "error: {error}");
                return ExitCode::from(2);
            }
        };
        // Blocked before any thread starts, so that all inherit it and only `wait` sees these signals.
        let stop_signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
        stop_signals.thread_block().expect("the set is valid");
        abort_on_panic();
        let _flush_log = start_logging();
        for notice in &loaded.notices {
            if notice.is_warning() { tracing::warn!("{notice}") } else { tracing::info!("{notice}") }
        }
        match serve(loaded.config, stop_signals, started) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                tracing::error!("{error:#}");
                ExitCode::FAILURE
            }
        }
    }
}

fn serve(config: BrokerConfig, stop_signals: SigSet, started: Instant) -> anyhow::Result<()> {
    let open_files = raise_soft_limits();
    preflight::at_startup(&config)?;
    let events = Events::default();
    watch_signals(stop_signals, events.stopper()).context("cannot start a thread")?;
    server::run(config, open_files, events, || {
        tracing::info!("Corelane {} is ready after {} ms", env!("CARGO_PKG_VERSION"), started.elapsed().as_millis());
    })?;
    tracing::info!("stopped");
    Ok(())
}

fn watch_signals(stop_signals: SigSet, stopper: Stopper) -> io::Result<()> {
    let watch = move || {
        let signal = stop_signals.wait().expect("the set is valid");
        // A second signal ends the process at once, which is as safe as any crash.
        stop_signals.thread_unblock().expect("the set is valid");
        stopper.stop(signal.as_str());
        loop {
            std::thread::park();
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(watch).map(drop)
}

/// A panic on one thread must not leave the others serving, with a part of the broker silently gone.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

/// This thread writes its lines itself. The others queue theirs, so that a slow reader cannot block a shard.
fn start_logging() -> WorkerGuard {
    let (queue, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(LOG_BACKLOG).thread_name("log").finish(io::stderr());
    let main_thread = std::thread::current().id();
    let writer = move || -> Box<dyn Write> {
        if std::thread::current().id() == main_thread { Box::new(io::stderr()) } else { Box::new(queue.clone()) }
    };
    tracing_subscriber::fmt().with_writer(writer).with_target(false).log_internal_errors(false).init();
    guard
}
