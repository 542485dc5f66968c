//! One connection: requests start as they arrive, and are answered in order.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{Either, select};
use futures::poll;

use super::frames::FrameReader;
use super::output::Output;
use super::{Close, FrameMemory, Manner, Reply, Service};
use crate::metrics::{OpenConnection, Request};
use crate::runtime::{Event, Socket, sleep, timeout, yield_now};
use crate::security::audit;

/// Unanswered requests weigh their partitions, each of which has a part of the response in memory, and this besides.
const REQUEST_WEIGHT: usize = 64;
const MAX_WEIGHT: usize = 128 * REQUEST_WEIGHT;
/// Bytes of requests after which a connection that never has to wait lets the others run.
const TURN_BYTES: usize = 1 << 20;
/// What each request counts for on top of its bytes.
const TURN_BYTES_PER_REQUEST: usize = 4 << 10;

#[derive(Clone, Copy, Debug)]
pub struct ConnectionLimits {
    pub max_frame: usize,
    pub max_idle: Option<Duration>,
}

struct Connection {
    socket: Socket,
    replies: RefCell<VecDeque<(Reply, Request)>>,
    reply_added: Event,
    /// The weight of the requests whose response is not yet sent.
    in_flight: Cell<usize>,
    answered: Event,
    last_answer: Cell<Instant>,
}

/// Returns whether the connection was handed over.
pub async fn serve(
    socket: Socket,
    peer: SocketAddr,
    service: impl Service,
    memory: FrameMemory,
    limits: ConnectionLimits,
) -> bool {
    let _open = OpenConnection::count();
    let served = async {
        let connection = Connection::new(socket);
        match connection.run(&service, &memory, limits).await {
            Close::HandOver(take) => take(connection.socket.release()?),
            close => {
                connection.socket.close();
                return Err(close);
            }
        }
        Ok(())
    };
    let served = served.await;
    if let Err(Close::Because(reason)) = &served {
        let line = format_args!("closed the connection from {peer}: {reason}");
        match service.probation() {
            Ok(None) => tracing::warn!("{line}"),
            // Strangers must not be able to flood the log.
            _ => audit::failed_login((peer.ip(), reason), line),
        }
    }
    served.is_ok()
}

fn weight(manner: Manner) -> usize {
    match manner {
        Manner::Pipelined { partitions } => REQUEST_WEIGHT + partitions,
        Manner::Exclusive | Manner::Parked => REQUEST_WEIGHT,
    }
}

impl Connection {
    fn new(socket: Socket) -> Self {
        Self {
            socket,
            replies: RefCell::default(),
            reply_added: Event::default(),
            in_flight: Cell::new(0),
            answered: Event::default(),
            last_answer: Cell::new(Instant::now()),
        }
    }

    async fn run(&self, service: &impl Service, memory: &FrameMemory, limits: ConnectionLimits) -> Close {
        let reading = pin!(self.read_requests(service, FrameReader::new(&self.socket, memory, limits.max_frame)));
        let (writing, idling) = (pin!(self.write_responses()), pin!(self.idle_for(limits.max_idle)));
        match select(select(reading, writing), idling).await {
            Either::Left((Either::Left((close, _)) | Either::Right((close, _)), _)) => close,
            Either::Right(_) => Close::Quietly,
        }
    }

    async fn read_requests(&self, service: &impl Service, mut frames: FrameReader<'_>) -> Close {
        let mut turn = 0;
        loop {
            let start = |frame: Bytes| Ok((frame.len(), Request::begin(&frame), service.dispatch(frame)?));
            let (size, request, reply) = match frames.next(service).await.and_then(start) {
                Ok(started) => started,
                Err(close) => {
                    // The requests before it are still owed their answers.
                    self.answered.wait_until(|| self.in_flight.get() == 0).await;
                    return close;
                }
            };
            let allowed = if matches!(reply.manner, Manner::Pipelined { .. }) { MAX_WEIGHT } else { 1 };
            self.in_flight.set(self.in_flight.get() + weight(reply.manner));
            self.replies.borrow_mut().push_back((reply, request));
            self.reply_added.notify();
            self.answered.wait_until(|| self.in_flight.get() < allowed).await;
            if let Some(until) = service.take_pause() {
                // A peer that has left must not keep its place for the length of its pause.
                Box::pin(timeout(until.saturating_duration_since(Instant::now()), self.socket.hung_up())).await;
            }
            turn += size + TURN_BYTES_PER_REQUEST;
            if turn >= TURN_BYTES {
                turn = 0;
                yield_now().await;
            }
        }
    }

    async fn write_responses(&self) -> Close {
        let mut output = Output::default();
        let mut ready = 0;
        // Once a response is left out, later ones would be taken for it.
        let mut muted = false;
        loop {
            let next = self.replies.borrow_mut().pop_front();
            let Some((mut reply, request)) = next else {
                if let Err(close) = self.send(&mut output, &mut ready).await {
                    return close;
                }
                self.reply_added.wait_until(|| !self.replies.borrow().is_empty()).await;
                continue;
            };
            // Responses that are ready together leave in one write.
            let response = match poll!(&mut reply.response) {
                Poll::Ready(response) => response,
                Poll::Pending => match self.send(&mut output, &mut ready).await {
                    Ok(()) if reply.manner != Manner::Parked => reply.response.await,
                    Ok(()) => match select(reply.response, pin!(self.socket.hung_up())).await {
                        Either::Left((response, _)) => response,
                        Either::Right(_) => {
                            muted = true;
                            Ok(None)
                        }
                    },
                    Err(close) => return close,
                },
            };
            match response {
                Ok(response) => output.push(request, response.filter(|_| !muted)),
                Err(close) => return self.send(&mut output, &mut ready).await.err().unwrap_or(close),
            }
            ready += weight(reply.manner);
        }
    }

    async fn send(&self, output: &mut Output, ready: &mut usize) -> Result<(), Close> {
        if *ready > 0 {
            let sent = output.flush(&self.socket).await?;
            self.in_flight.set(self.in_flight.get() - std::mem::take(ready));
            self.last_answer.set(sent);
            self.answered.notify();
        }
        Ok(())
    }

    async fn idle_for(&self, max_idle: Option<Duration>) {
        let Some(max_idle) = max_idle else { return std::future::pending().await };
        loop {
            let idle = if self.in_flight.get() > 0 { Duration::ZERO } else { self.last_answer.get().elapsed() };
            match max_idle.checked_sub(idle) {
                Some(left) => sleep(left.max(Duration::from_millis(1))).await,
                None => return,
            }
        }
    }
}
