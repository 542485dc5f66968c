//! One connection between members. Each side sends a greeting, and then messages, each after its length. An empty
//! one is a sign of life.

use std::cell::Cell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::select;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::gate::Stream;
use crate::cluster::message::{Message, MessageError};
use crate::tls;

const GREETING: &[u8; 8] = b"CLANEQRM";
pub const LOGIN_GREETING: &[u8; 8] = b"CLANESAS";
/// In place of the greeting, to a caller without the right.
pub const DENIAL: &[u8; 8] = b"CLANEDNY";
const SIGN_OF_LIFE_INTERVAL: Duration = Duration::from_millis(250);
/// After a partition TCP would back off for much longer than a new connection takes.
const SILENCE: Duration = Duration::from_millis(1250);
/// For the large messages that all links are in the middle of. The bounds on metadata keep a snapshot below it.
const MAX_FRAME_BYTES: usize = 512 << 20;
const CHUNK_BYTES: usize = 64 << 10;
/// A queue that holds less takes one more message, whatever its size.
const MAX_QUEUED_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Io(io::Error),
    /// TLS or the login failed.
    #[error("{0}")]
    Refused(String),
    #[error("it did not finish the handshake or the login in {0:?}")]
    Slow(Duration),
    #[error("it lacks ClusterAction")]
    Denied,
    #[error("only one side uses {0}; compare their listener.security.protocol.map")]
    Mismatch(&'static str),
    #[error("it has been silent for {SILENCE:?}")]
    Silent,
    #[error("it does not speak the protocol of Corelane's controllers; Kafka's clients belong on a broker's listener")]
    Stranger,
    #[error("there is no room for its message of {0} bytes")]
    TooLarge(usize),
    #[error(transparent)]
    Message(#[from] MessageError),
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData => Self::Refused(tls::explain(error).to_string()),
            _ => Self::Io(error),
        }
    }
}

#[derive(Default)]
pub struct Outgoing {
    /// With their size.
    messages: Mutex<(VecDeque<Vec<u8>>, usize)>,
    added: Notify,
}

impl Outgoing {
    pub fn push(&self, message: Vec<u8>) {
        let (messages, bytes) = &mut *self.lock();
        if *bytes < MAX_QUEUED_BYTES {
            *bytes += message.len();
            messages.push_back(message);
            self.added.notify_one();
        }
    }

    pub fn clear(&self) {
        *self.lock() = Default::default();
    }

    fn pop(&self) -> Option<Vec<u8>> {
        let (messages, bytes) = &mut *self.lock();
        messages.pop_front().inspect(|message| *bytes -= message.len())
    }

    fn lock(&self) -> MutexGuard<'_, (VecDeque<Vec<u8>>, usize)> {
        self.messages.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs until the connection fails. `frame_bytes` counts what all links hold of unfinished large messages.
pub async fn converse(
    stream: Stream,
    outgoing: &Outgoing,
    frame_bytes: &Cell<usize>,
    deliver: impl Fn(Message) -> Result<(), LinkError>,
) -> LinkError {
    let (mut input, mut output) = tokio::io::split(stream);
    let held = Cell::new(0);
    let (receiving, sending) =
        (pin!(receive(&mut input, frame_bytes, &held, deliver)), pin!(send(&mut output, outgoing)));
    let Err(error) = select(receiving, sending).await.factor_first().0;
    frame_bytes.update(|bytes| bytes - held.get());
    error
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), outgoing: &Outgoing) -> Result<Infallible, LinkError> {
    write(stream, GREETING).await?;
    loop {
        let message = match outgoing.pop() {
            Some(message) => message,
            None if timeout(SIGN_OF_LIFE_INTERVAL, outgoing.added.notified()).await.is_ok() => continue,
            None => Vec::new(),
        };
        let length = u32::try_from(message.len()).map_err(|_| LinkError::TooLarge(message.len()))?;
        write(stream, &[&length.to_be_bytes()[..], &message].concat()).await?;
    }
}

async fn receive(
    stream: &mut (impl AsyncRead + Unpin),
    frame_bytes: &Cell<usize>,
    held: &Cell<usize>,
    deliver: impl Fn(Message) -> Result<(), LinkError>,
) -> Result<Infallible, LinkError> {
    expect(stream, GREETING).await?;
    loop {
        let length = u32::from_be_bytes(read_array(stream).await?) as usize;
        let mut frame = Vec::new();
        while frame.len() < length {
            let (start, more) = (frame.len(), CHUNK_BYTES.min(length - frame.len()));
            // The first chunk is not counted, so that votes and heartbeats always have room.
            let counted = if start == 0 { 0 } else { more };
            if length > MAX_FRAME_BYTES || frame_bytes.get() + counted > MAX_FRAME_BYTES {
                return Err(LinkError::TooLarge(length));
            }
            [frame_bytes, held].iter().for_each(|total| total.update(|bytes| bytes + counted));
            frame.resize(start + more, 0);
            read(stream, &mut frame[start..]).await?;
        }
        frame_bytes.update(|bytes| bytes - held.take());
        if !frame.is_empty() {
            deliver(Message::decode(&frame)?)?;
        }
        // Waiting for a socket that is ready lets no other link run.
        tokio::task::yield_now().await;
    }
}

pub async fn expect(stream: &mut (impl AsyncRead + Unpin), greeting: &[u8; 8]) -> Result<(), LinkError> {
    match read_array(stream).await? {
        [0x15 | 0x16, 3, ..] => return Err(LinkError::Mismatch("TLS")),
        start if !greeting.starts_with(&start) => return Err(LinkError::Stranger),
        _ => {}
    }
    match read_array(stream).await? {
        end if greeting.ends_with(&end) => Ok(()),
        end if DENIAL.ends_with(&end) => Err(LinkError::Refused("it denies this node ClusterAction".into())),
        end if GREETING.ends_with(&end) || LOGIN_GREETING.ends_with(&end) => Err(LinkError::Mismatch("SASL")),
        _ => Err(LinkError::Stranger),
    }
}

async fn read_array(stream: &mut (impl AsyncRead + Unpin)) -> Result<[u8; 4], LinkError> {
    let mut bytes = [0; 4];
    read(stream, &mut bytes).await.map(|()| bytes)
}

async fn read(stream: &mut (impl AsyncRead + Unpin), mut buffer: &mut [u8]) -> Result<(), LinkError> {
    while !buffer.is_empty() {
        match timeout(SILENCE, stream.read(buffer)).await.map_err(|_| LinkError::Silent)?? {
            0 => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            count => buffer = &mut buffer[count..],
        }
    }
    Ok(())
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}
