//! TCP on a shard: non-blocking calls, and waiting until they can go on.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use io_uring::{opcode, types};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, SockaddrStorage, sockopt};

use super::readiness::Watched;
use super::socket_tls::{self, Encrypted};
use super::{FileRegion, Helper, on_own_thread, ring, timeout, yield_now};
use crate::tls::Session;

/// The most that an ordinary user may ask for by default. A small pipe makes splice dearer than a copy.
const PIPE_BYTES: usize = 1 << 20;
const IDLE_PIPES: usize = 4;

thread_local! {
    static PIPES: RefCell<Vec<Rc<Pipe>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, Debug)]
pub struct SocketOptions {
    pub backlog: i32,
    pub send_buffer: Option<usize>,
    pub receive_buffer: Option<usize>,
}

/// Binds without `SO_REUSEPORT`, so that a port in use is an error. Accepted sockets inherit the options.
pub fn bind(address: SocketAddr, options: SocketOptions) -> io::Result<TcpListener> {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let fd = socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
    socket::setsockopt(&fd, sockopt::ReuseAddr, &true)?;
    socket::setsockopt(&fd, sockopt::TcpNoDelay, &true)?;
    socket::setsockopt(&fd, sockopt::KeepAlive, &true)?;
    if address.is_ipv6() {
        socket::setsockopt(&fd, sockopt::Ipv6V6Only, &false)?;
    }
    if let Some(bytes) = options.send_buffer {
        socket::setsockopt(&fd, sockopt::SndBuf, &bytes)?;
    }
    if let Some(bytes) = options.receive_buffer {
        socket::setsockopt(&fd, sockopt::RcvBuf, &bytes)?;
    }
    socket::bind(fd.as_raw_fd(), &SockaddrStorage::from(address))?;
    socket::listen(&fd, Backlog::new(options.backlog).unwrap_or(Backlog::MAXCONN))?;
    Ok(fd.into())
}

pub struct Listener(Watched<TcpListener>);

impl Listener {
    pub fn new(listener: TcpListener) -> io::Result<Self> {
        Ok(Self(Watched::new(listener)?))
    }

    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        loop {
            match self.0.socket.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.0.readable().await,
                result => return result,
            }
        }
    }
}

pub struct Socket {
    tcp: Watched<TcpStream>,
    tls: Option<Box<Encrypted>>,
}

/// A connection on its way to another shard.
pub struct Released {
    stream: TcpStream,
    tls: Option<Box<Session>>,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { tcp: Watched::new(stream)?, tls: None })
    }

    pub fn adopt(Released { stream, tls }: Released) -> io::Result<Self> {
        Ok(Self { tcp: Watched::new(stream)?, tls: tls.map(|session| Encrypted::new(*session)) })
    }

    pub async fn connect(host: &str, port: u16) -> io::Result<Self> {
        let address = resolve(host, port).await?;
        let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let fd = socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
        socket::setsockopt(&fd, sockopt::TcpNoDelay, &true)?;
        match socket::connect(fd.as_raw_fd(), &SockaddrStorage::from(address)) {
            Ok(()) | Err(nix::Error::EINPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        let watched = Watched::new(TcpStream::from(fd))?;
        watched.writable().await;
        watched.socket.take_error()?.map_or(Ok(Self { tcp: watched, tls: None }), Err)
    }

    /// Returns the session once it is established, for `encrypt`. A `helper` does the costly part.
    pub async fn handshake(
        &self,
        session: Session,
        helper: Option<&Helper>,
        patience: Duration,
    ) -> io::Result<Session> {
        socket_tls::handshake(&self.tcp, session, helper, patience).await
    }

    pub fn encrypt(&mut self, session: Session) {
        self.tls = Some(Encrypted::new(session));
    }

    /// Under TLS, tells the peer that nothing was cut off.
    pub fn close(self) {
        if let Some(tls) = &self.tls {
            tls.close(&self.tcp.socket);
        }
    }

    /// Gives the connection up, so that another shard can serve it.
    pub fn release(self) -> io::Result<Released> {
        self.tcp.unwatch()?;
        Ok(Released { stream: self.tcp.socket.try_clone()?, tls: self.tls.map(|tls| Box::new(tls.into_session())) })
    }

    /// Call it only once `try_receive` has given less than was asked.
    pub async fn readable(&self) {
        match &self.tls {
            // It stopped only so as to decrypt in steps.
            Some(tls) if tls.may_have_more() => yield_now().await,
            _ => self.tcp.readable().await,
        }
    }

    pub async fn hung_up(&self) {
        self.tcp.hung_up().await;
    }

    /// How many bytes wait in the kernel.
    pub fn pending(&self) -> usize {
        let mut count: libc::c_int = 0;
        // SAFETY: FIONREAD writes one int, or fails and writes nothing.
        unsafe { libc::ioctl(self.tcp.socket.as_raw_fd(), libc::FIONREAD, &mut count) };
        count.max(0) as usize
    }

    /// Appends at most `limit` bytes to `buffer`, within its capacity. `None` if nothing has arrived, 0 at the end.
    pub fn try_receive(&self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Option<usize>> {
        if let Some(tls) = &self.tls {
            return tls.try_receive(&self.tcp.socket, buffer, limit);
        }
        let spare = buffer.spare_capacity_mut();
        // SAFETY: the kernel writes no more than the spare capacity.
        let received =
            unsafe { libc::recv(self.tcp.socket.as_raw_fd(), spare.as_mut_ptr().cast(), limit.min(spare.len()), 0) };
        let received = would_block(received)?;
        // SAFETY: the kernel has written that many more bytes.
        unsafe { buffer.set_len(buffer.len() + received.unwrap_or(0)) };
        Ok(received)
    }

    /// Sends some of `slices`, waiting until the socket takes any. `more` says that a splice follows at once.
    pub async fn send(&self, slices: &[IoSlice<'_>], more: bool, patience: Duration) -> io::Result<usize> {
        if let Some(tls) = &self.tls {
            return tls.send(&self.tcp, slices, patience).await;
        }
        let flags = MsgFlags::from_bits_retain(libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 });
        loop {
            match socket::sendmsg::<()>(self.tcp.socket.as_raw_fd(), slices, &[], flags, None) {
                Err(nix::Error::EAGAIN | nix::Error::EINTR) => writable_within(&self.tcp, patience).await?,
                result => return Ok(result?),
            }
        }
    }

    /// Sends the start of `region`, at most a pipe's worth, and returns how much that was.
    pub async fn splice(&self, region: &FileRegion, patience: Duration) -> io::Result<usize> {
        assert!(self.tls.is_none(), "a file must not pass a socket's encryption by");
        let pipe = match PIPES.with_borrow_mut(Vec::pop) {
            Some(pipe) => pipe,
            None => Rc::new(Pipe::new()?),
        };
        let (from, to) = (types::Fd(region.file.as_raw_fd()), types::Fd(pipe.input.as_raw_fd()));
        let entry =
            opcode::Splice::new(from, region.position as i64, to, -1, region.len.min(PIPE_BYTES) as u32).build();
        // SAFETY: the resources own both descriptors.
        let filled = unsafe { ring::run(entry, (region.file.clone(), pipe.clone())) }.await.0?;
        if filled == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a segment file is shorter than its log says"));
        }
        let mut left = filled;
        while left > 0 {
            let (from, to, no_offset) = (pipe.output.as_raw_fd(), self.tcp.socket.as_raw_fd(), std::ptr::null_mut());
            // SAFETY: both descriptors are open, and no memory is passed. The pages are already read, so it never waits.
            match would_block(unsafe { libc::splice(from, no_offset, to, no_offset, left, libc::SPLICE_F_NONBLOCK) })? {
                Some(sent) => left -= sent,
                None => writable_within(&self.tcp, patience).await?,
            }
        }
        // Only a pipe that is known to be empty is used again.
        PIPES.with_borrow_mut(|pipes| pipes.extend((pipes.len() < IDLE_PIPES).then_some(pipe)));
        Ok(filled)
    }
}

pub(super) async fn writable_within(socket: &Watched<TcpStream>, patience: Duration) -> io::Result<()> {
    let stalled = || io::Error::other(format!("it took nothing of a response for {} s", patience.as_secs()));
    timeout(patience, socket.writable()).await.ok_or_else(stalled)
}

/// Looking a name up can block for long, and is rare, so it gets a thread of its own.
async fn resolve(host: &str, port: u16) -> io::Result<SocketAddr> {
    if let Ok(ip) = host.parse() {
        return Ok(SocketAddr::new(ip, port));
    }
    let address = (host.to_owned(), port);
    let look_up = move || address.to_socket_addrs().map(|all| all.min_by_key(SocketAddr::is_ipv6));
    on_own_thread("resolver", look_up).await??.ok_or_else(|| io::Error::other("the host has no address"))
}

fn would_block(result: isize) -> io::Result<Option<usize>> {
    usize::try_from(result).map(Some).or_else(|_| match io::Error::last_os_error() {
        error if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(None),
        error => Err(error),
    })
}

struct Pipe {
    output: OwnedFd,
    input: OwnedFd,
}

impl Pipe {
    fn new() -> io::Result<Self> {
        let (output, input) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        // Refused above the user's quota; the default size still works.
        let _ = fcntl(&input, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
        Ok(Self { output, input })
    }
}
