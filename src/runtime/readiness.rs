//! Which of a shard's sockets are ready: one edge-triggered epoll set, which the ring polls as one descriptor.
//!
//! A socket is then registered once, not once for each wait.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::rc::Rc;

use io_uring::{opcode, types};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rustc_hash::FxHashMap;

use super::{Event, ring};

const EVENTS_PER_CALL: usize = 256;
const BROKEN: EpollFlags = EpollFlags::EPOLLHUP.union(EpollFlags::EPOLLERR);

thread_local! {
    static POLLER: OnceCell<Rc<Poller>> = const { OnceCell::new() };
}

pub struct Poller {
    epoll: Epoll,
    watched: RefCell<FxHashMap<RawFd, Rc<State>>>,
}

struct State {
    /// What has happened since a task last waited for it.
    seen: Cell<EpollFlags>,
    changed: Event,
}

impl Poller {
    pub fn install() -> io::Result<Rc<Self>> {
        let poller = Rc::new(Self { epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, watched: RefCell::default() });
        Ok(POLLER.with(|slot| slot.get_or_init(|| poller).clone()))
    }

    pub async fn drive(self: Rc<Self>) {
        let mut events = [EpollEvent::empty(); EVENTS_PER_CALL];
        loop {
            let poll = opcode::PollAdd::new(types::Fd(self.epoll.0.as_raw_fd()), libc::POLLIN as u32).build();
            // SAFETY: the resources keep the descriptor open.
            let _ = unsafe { ring::run(poll, self.clone()) }.await;
            let count = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
            let watched = self.watched.borrow();
            for event in &events[..count] {
                if let Some(state) = watched.get(&(event.data() as RawFd)) {
                    state.seen.set(state.seen.get() | event.events());
                    state.changed.notify();
                }
            }
        }
    }
}

/// A non-blocking socket. Wait on it only after a call has emptied or filled it; a wait may end early.
pub struct Watched<T: AsFd> {
    pub socket: T,
    state: Rc<State>,
    poller: Rc<Poller>,
}

impl<T: AsFd> Watched<T> {
    pub fn new(socket: T) -> io::Result<Self> {
        let poller = POLLER.with(|slot| slot.get().cloned()).expect("running on a shard");
        let (fd, state) =
            (socket.as_fd().as_raw_fd(), State { seen: EpollFlags::empty().into(), changed: Event::default() });
        let interest = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLRDHUP | EpollFlags::EPOLLET;
        poller.epoll.add(&socket, EpollEvent::new(interest, fd as u64))?;
        let state = Rc::new(state);
        poller.watched.borrow_mut().insert(fd, state.clone());
        Ok(Self { socket, state, poller })
    }

    /// For a socket that lives on under another descriptor, and so would stay in the epoll set.
    pub fn unwatch(&self) -> io::Result<()> {
        Ok(self.poller.epoll.delete(&self.socket)?)
    }

    pub async fn readable(&self) {
        self.wait(EpollFlags::EPOLLIN, BROKEN | EpollFlags::EPOLLRDHUP).await;
    }

    pub async fn writable(&self) {
        self.wait(EpollFlags::EPOLLOUT, BROKEN).await;
    }

    /// Waits until the peer has closed, though there may still be bytes to read.
    pub async fn hung_up(&self) {
        self.wait(EpollFlags::empty(), BROKEN | EpollFlags::EPOLLRDHUP).await;
    }

    /// `lasting` conditions are reported only once, so they are never forgotten.
    async fn wait(&self, edge: EpollFlags, lasting: EpollFlags) {
        let State { seen, changed } = &*self.state;
        changed.wait_until(|| seen.get().intersects(edge | lasting)).await;
        seen.set(seen.get() - edge);
    }
}

impl<T: AsFd> Drop for Watched<T> {
    fn drop(&mut self) {
        // Closing the socket takes it out of the epoll set.
        self.poller.watched.borrow_mut().remove(&self.socket.as_fd().as_raw_fd());
    }
}
