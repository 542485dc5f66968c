//! Connections: framing, ordered responses and back-pressure. What a request means is the service's business.

mod connection;
mod frames;
mod listener;
mod memory;
mod output;

use std::time::Duration;

use bytes::Bytes;
use futures::future::LocalBoxFuture;

pub use connection::{ConnectionLimits, serve};
pub use listener::{ConnectionSlot, accept_loop};
pub use memory::FrameMemory;
pub use output::{Part, Response};

/// Frames up to this size are read together, and have memory of their own that large ones cannot use up.
pub const SMALL_FRAME: usize = 64 << 10;
/// How long a peer may neither send the rest of a frame nor take any of a response.
const STALL: Duration = Duration::from_secs(30);

/// Why a connection ends.
#[derive(Debug)]
pub enum Close {
    /// The peer left, which is not worth a line in the log.
    Quietly,
    Because(String),
}

impl From<std::io::Error> for Close {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, TimedOut};
        match error.kind() {
            BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected | TimedOut => Self::Quietly,
            _ => Self::Because(error.to_string()),
        }
    }
}

pub struct Reply {
    /// First polled once all earlier requests are answered. `None` sends nothing.
    pub response: LocalBoxFuture<'static, Result<Option<Response>, Close>>,
    /// Whether later requests may start before this one is answered.
    pub pipelined: bool,
}

/// Answers one connection's requests.
pub trait Service {
    fn dispatch(&self, frame: Bytes) -> Result<Reply, Close>;
}
