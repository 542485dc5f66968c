//! The start of a connection to a listener with TLS.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use super::Close;
use crate::runtime::{Helper, Socket};
use crate::security::{Principal, audit};
use crate::tls::Acceptor;

/// One listener's TLS. Each has a thread of its own, so that a flood on one keeps nobody out of another.
#[derive(Clone)]
pub struct Handshakes {
    acceptor: Arc<Acceptor>,
    helper: Helper,
    /// Not where SASL does that.
    names_users: bool,
}

impl Handshakes {
    /// Call it from a thread that is not pinned.
    pub fn start(acceptor: Arc<Acceptor>, names_users: bool) -> io::Result<Self> {
        Ok(Self { acceptor, helper: Helper::start("handshakes")?, names_users })
    }

    async fn accept(&self, socket: &mut Socket) -> io::Result<Option<String>> {
        let session = socket.handshake(self.acceptor.start()?, Some(&self.helper), self.acceptor.handshake_timeout());
        let session = session.await?;
        let user = if self.names_users { self.acceptor.user(session.state())? } else { None };
        socket.encrypt(session);
        Ok(user)
    }
}

/// The socket, ready for requests, and who the transport says the peer is. A refusal is logged.
pub async fn open(stream: TcpStream, peer: SocketAddr, tls: Option<&Handshakes>) -> Option<(Socket, Principal)> {
    let opening = async {
        let mut socket = Socket::new(stream)?;
        let user = match tls {
            // Boxed, or every connection's task would be as large as a handshake.
            Some(tls) => Box::pin(tls.accept(&mut socket)).await?,
            None => None,
        };
        io::Result::Ok((socket, user.map_or_else(Principal::anonymous, |name| Principal::user(&name))))
    };
    let error = match opening.await {
        Ok(opened) => return Some(opened),
        Err(error) => error,
    };
    if error.kind() != io::ErrorKind::UnexpectedEof
        && let Close::Because(reason) = error.into()
    {
        audit::failed_login((peer.ip(), &reason), format_args!("closed the connection from {peer}: {reason}"));
    }
    None
}
