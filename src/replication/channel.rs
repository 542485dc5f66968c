//! A connection between two brokers, on which each sends frames whenever it likes.
//!
//! A frame is its length, the length of its head, the head in postcard, and any record batches. An empty frame only
//! shows that the sender is alive.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::client::login::{self, LoggingIn};
use crate::config::ClientSecurity;
use crate::runtime::{Released, Socket, on_own_thread, timeout, yield_now};
use crate::security::sasl::Login;
use crate::tls;

const SIGN_OF_LIFE: Duration = Duration::from_secs(1);
/// A peer that is silent, or takes nothing, for this long is given up.
const SILENCE: Duration = Duration::from_secs(5);
const READ_BYTES: usize = 64 << 10;
/// Shorter pieces are cheaper to copy than to send as slices of their own.
const WORTH_SHARING: usize = 4096;
const MAX_SLICES: usize = 256;
/// A receiver lets the shard's other tasks run after this much work: as much as one full frame. If it did so after
/// every frame, a busy shard would take small ones more slowly than its peer sends them, and all that is on the link
/// would wait behind a socket's worth of them.
const TURN_BYTES: usize = 1 << 20;
/// A byte of a head is about this much more work than a byte of a batch.
const HEAD_WEIGHT: usize = 16;

pub struct Channel(Socket);

/// The receiving side of a channel.
pub struct Frames<'a> {
    socket: &'a Socket,
    max_frame: usize,
    received: Bytes,
    /// Whether the last read emptied the socket, so that another would only fail.
    is_drained: bool,
    /// Since it last yielded, in the unit of `TURN_BYTES`.
    work: usize,
}

impl Channel {
    pub fn new(stream: Released) -> io::Result<Self> {
        Socket::adopt(stream).map(Self)
    }

    pub(super) async fn connect(host: &str, port: u16, security: &ClientSecurity) -> io::Result<Self> {
        let mut socket = Socket::connect(host, port).await?;
        if let Some(connector) = &security.tls {
            let session = socket.handshake(connector.start(host)?, None, SILENCE).await;
            socket.encrypt(session.map_err(tls::explain_handshake)?);
        }
        let channel = Self(socket);
        if let Some(login) = &security.login {
            channel.log_in(login).await?;
        }
        Ok(channel)
    }

    /// As any Kafka client does. The other side sends nothing unasked, so no bytes are left behind.
    async fn log_in(&self, login: &Login) -> io::Result<()> {
        let (mut state, first) = LoggingIn::start(login.clone(), "corelane-broker".into());
        let (mut frames, mut next) = (self.frames(login::MAX_RESPONSE_BYTES), Ok(Some(first)));
        while let Some(request) = next.map_err(io::Error::other)? {
            self.send_raw([request.into()].into()).await?;
            let response = frames.next_raw().await?;
            (next, state) = on_own_thread("login", move || (state.step(response), state)).await?;
        }
        Ok(())
    }

    pub fn frames(&self, max_frame: usize) -> Frames<'_> {
        Frames { socket: &self.0, max_frame, received: Bytes::new(), is_drained: false, work: 0 }
    }

    /// Waits for `work`, and meanwhile shows the peer that we are alive.
    pub async fn idle_until<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            match timeout(SIGN_OF_LIFE, &mut work).await {
                Some(done) => return Ok(done),
                None => self.send_raw([Bytes::from_static(&[0; 4])].into()).await?,
            }
        }
    }

    /// Only one task may send.
    pub async fn send(&self, head: &impl Serialize, batches: Vec<Bytes>) -> io::Result<()> {
        let mut start = postcard::to_extend(head, vec![0; 8]).map_err(io::Error::other)?;
        let (head_len, batches_len) = (start.len() - 8, batches.iter().map(Bytes::len).sum::<usize>());
        let frame_len = u32::try_from(4 + head_len + batches_len).map_err(io::Error::other)?;
        start[..4].copy_from_slice(&frame_len.to_be_bytes());
        start[4..8].copy_from_slice(&(head_len as u32).to_be_bytes());
        let (mut parts, mut open) = (VecDeque::new(), BytesMut::from(Bytes::from(start)));
        for piece in batches {
            if piece.len() < WORTH_SHARING {
                open.extend_from_slice(&piece);
            } else {
                parts.extend([open.split().freeze(), piece]);
            }
        }
        parts.push_back(open.freeze());
        parts.retain(|part| !part.is_empty());
        self.send_raw(parts).await
    }

    pub(super) async fn send_raw(&self, mut parts: VecDeque<Bytes>) -> io::Result<()> {
        while !parts.is_empty() {
            let slices: Vec<_> = parts.iter().take(MAX_SLICES).map(|part| IoSlice::new(part)).collect();
            let mut sent = self.0.send(&slices, false, SILENCE).await?;
            while let Some(part) = parts.pop_front_if(|part| part.len() <= sent) {
                sent -= part.len();
            }
            if let Some(part) = parts.front_mut() {
                part.advance(sent);
            }
        }
        Ok(())
    }
}

impl Frames<'_> {
    /// The next frame's head and batches.
    pub async fn next<Head: DeserializeOwned>(&mut self) -> io::Result<(Head, Bytes)> {
        if self.work >= TURN_BYTES {
            self.work = 0;
            yield_now().await;
        }
        let mut frame = self.next_raw().await?;
        let head_len = frame.get_u32() as usize;
        let head = frame.get(..head_len).and_then(|head| postcard::from_bytes(head).ok());
        let head = head.ok_or_else(|| io::Error::other("it sent a message that this release cannot read"))?;
        let batches = frame.slice(head_len..);
        self.work += HEAD_WEIGHT * head_len + batches.len();
        Ok((head, batches))
    }

    async fn next_raw(&mut self) -> io::Result<Bytes> {
        loop {
            match self.take(4).await?.get_u32() as usize {
                0 => {}
                len if (4..=self.max_frame).contains(&len) => return self.take(len).await,
                len => return Err(io::Error::other(format!("it announced a frame of {len} bytes"))),
            }
        }
    }

    async fn take(&mut self, len: usize) -> io::Result<Bytes> {
        if self.received.len() < len {
            let mut buffer = Vec::new();
            while buffer.len() < len {
                if self.is_drained {
                    let silent = || io::Error::other(format!("it was silent for {} s", SILENCE.as_secs()));
                    timeout(SILENCE, self.socket.readable()).await.ok_or_else(silent)?;
                }
                if buffer.capacity() == 0 {
                    buffer.reserve_exact(len.max(READ_BYTES));
                    buffer.extend_from_slice(&self.received);
                }
                let room = buffer.capacity() - buffer.len();
                match self.socket.try_receive(&mut buffer, room)? {
                    Some(0) => return Err(io::Error::other("it closed the connection")),
                    received => self.is_drained = received.is_none_or(|count| count < room),
                }
            }
            self.received = buffer.into();
        }
        Ok(self.received.split_to(len))
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use futures::FutureExt;

    use super::*;
    use crate::runtime::{Mailbox, ShardOptions, spawn_shard};

    fn frame(batch_bytes: usize) -> Vec<u8> {
        [&(5 + batch_bytes as u32).to_be_bytes()[..], &1u32.to_be_bytes(), &[7], &vec![0; batch_bytes]].concat()
    }

    /// How many of these frames, which have all arrived, are taken before the shard's other tasks get a turn.
    fn taken_in_one_turn(count: usize, batch_bytes: usize) -> usize {
        let main = move || async move {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let channel = Channel(Socket::new(TcpStream::connect(listener.local_addr().unwrap()).unwrap()).unwrap());
            let received = frame(batch_bytes).repeat(count).into();
            let mut frames = Frames { received, ..channel.frames(usize::MAX) };
            (0..count).map_while(|_| frames.next::<u8>().now_or_never()).map(Result::unwrap).count()
        };
        spawn_shard(ShardOptions::default(), Mailbox::new().unwrap(), main).unwrap().join()
    }

    #[test]
    fn a_backlog_of_small_frames_takes_one_turn_and_large_ones_take_turns() {
        assert_eq!(taken_in_one_turn(1000, 100), 1000);
        assert_eq!(taken_in_one_turn(4, TURN_BYTES), 1);
    }
}
