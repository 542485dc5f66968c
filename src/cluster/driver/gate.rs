//! What comes before a link's greeting: TLS, a login, and the right to take part.
//!
//! A login is a word of its own and the mechanism's name, and then SASL's tokens in turn, each after its length. The
//! controller's start with a byte that says whether the login has failed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::link::{DENIAL, LOGIN_GREETING, LinkError, expect};
use super::publisher::Publisher;
use crate::config::{BrokerConfig, SaslConfig};
use crate::security::acl::{Caller, Operation, Resource};
use crate::security::sasl::{Client, Login, Server, Step};
use crate::security::scram::Users;
use crate::security::{Principal, audit};
use crate::tls::{self, Acceptor};

/// For the side that calls, which had better try again.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: usize = 4096;
const GOES_ON: u8 = 0;
const HAS_FAILED: u8 = 1;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub struct Gate {
    config: Arc<BrokerConfig>,
    publisher: Publisher,
    /// With a thread for handshakes, so that a flood of them delays no vote.
    tls: Option<(Arc<Acceptor>, Handle)>,
}

impl Gate {
    pub fn new(config: Arc<BrokerConfig>, publisher: Publisher) -> io::Result<Self> {
        let acceptor = config.controller_listener.as_ref().and_then(|it| config.transport.acceptor(&it.name));
        let tls = acceptor.map(|acceptor| start_thread().map(|thread| (acceptor.clone(), thread))).transpose()?;
        Ok(Self { config, publisher, tls })
    }

    /// As the side that calls.
    pub async fn enter(&self, stream: TcpStream, host: &str) -> Result<Stream, LinkError> {
        let security = &self.config.transport.to_controllers;
        let entering = async {
            stream.set_nodelay(true)?;
            let mut stream: Stream = match &security.tls {
                Some(connector) => {
                    let shaken = TlsConnector::from(connector.config()).connect(tls::server_name(host)?, stream).await;
                    Box::new(shaken.map_err(|error| LinkError::Refused(tls::explain_handshake(error).to_string()))?)
                }
                None => Box::new(stream),
            };
            if let Some(login) = &security.login {
                log_in(&mut stream, login).await?;
            }
            Ok(stream)
        };
        timeout(PATIENCE, entering).await.unwrap_or(Err(LinkError::Slow(PATIENCE)))
    }

    pub async fn admit(&self, stream: TcpStream, address: SocketAddr) -> Result<(Stream, Caller), LinkError> {
        stream.set_nodelay(true)?;
        let sasl = self.config.controller_listener.as_ref().and_then(|it| self.config.access.sasl.get(&it.name));
        let (mut stream, mut user): (Stream, _) = match &self.tls {
            Some((acceptor, thread)) => {
                let (accept, patience) = (TlsAcceptor::from(acceptor.config()), acceptor.handshake_timeout());
                let shaking = thread.spawn(async move { timeout(patience, accept.accept(stream)).await });
                let stream = shaking.await.map_err(io::Error::from)?.map_err(|_| LinkError::Slow(patience))??;
                let user = if sasl.is_none() { acceptor.user(stream.get_ref().1) } else { Ok(None) };
                let user = user.map_err(|error| LinkError::Refused(error.to_string()))?;
                (Box::new(stream), user.map(|name| Principal::user(&name)))
            }
            None => (Box::new(stream), None),
        };
        if let Some(sasl) = sasl {
            let checked = timeout(sasl.timeout, check_login(&mut stream, sasl)).await;
            user = Some(checked.unwrap_or(Err(LinkError::Slow(sasl.timeout)))?);
        }
        let caller = Caller { principal: user.unwrap_or_else(Principal::anonymous), host: address.ip() };
        if let Err(denied) = self.check_rights(&caller) {
            stream.write_all(DENIAL).await?;
            stream.flush().await?;
            return Err(denied);
        }
        Ok((stream, caller))
    }

    /// As in Kafka, only super users have rights until the ACLs are known.
    pub fn check_rights(&self, caller: &Caller) -> Result<(), LinkError> {
        let Some(authorizer) = &self.config.access.authorizer else { return Ok(()) };
        let (operation, request) = (Operation::ClusterAction, "a link to the controller");
        match self.publisher.current_image() {
            _ if authorizer.super_users.contains(&caller.principal) => Ok(()),
            Some(image) if image.permits(&self.config, caller, operation, Resource::CLUSTER, request) => Ok(()),
            Some(_) => Err(LinkError::Denied),
            None => {
                let request = format_args!("{request}, which needs one of super.users until the quorum has formed");
                caller.log_denial(operation, Resource::CLUSTER, request);
                Err(LinkError::Denied)
            }
        }
    }
}

fn start_thread() -> io::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("handshakes".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

async fn log_in(stream: &mut Stream, login: &Login) -> Result<(), LinkError> {
    stream.write_all(LOGIN_GREETING).await?;
    write(stream, login.mechanism.name().as_bytes()).await?;
    expect(stream, LOGIN_GREETING).await?;
    let refused = |why: &str| LinkError::Refused(format!("cannot log in as {:?}: {why}", login.user));
    let (mut client, mut token) = Client::start(login);
    loop {
        write(stream, &token).await?;
        let answer = read(stream, MAX_ANSWER_BYTES).await?;
        let [GOES_ON, answer @ ..] = &answer[..] else {
            let why = String::from_utf8_lossy(answer.get(1..).unwrap_or_default());
            return Err(refused(&why.escape_debug().to_string()));
        };
        match client.step(answer).map_err(|error| refused(&error.to_string()))? {
            Some(next) => token = next,
            None => return Ok(()),
        }
    }
}

/// Only users in the settings count, since the metadata cannot be had without these links.
async fn check_login(stream: &mut Stream, sasl: &SaslConfig) -> Result<Principal, LinkError> {
    stream.write_all(LOGIN_GREETING).await?;
    stream.flush().await?;
    expect(stream, LOGIN_GREETING).await?;
    let mechanism = String::from_utf8_lossy(&read(stream, sasl.max_frame).await?).into_owned();
    let mut server = Server::new(&sasl.realm, &mechanism);
    let why = loop {
        let token = read(stream, sasl.max_frame).await?;
        let Some(server) = &mut server else { break format!("{} is not offered", audit::Escaped(&mechanism)) };
        match server.step(&sasl.realm, &Users::default(), &token) {
            Ok(Step::Challenge(reply)) => write(stream, &[&[GOES_ON], &reply[..]].concat()).await?,
            Ok(Step::Done { principal, reply }) => {
                write(stream, &[&[GOES_ON], &reply[..]].concat()).await?;
                return Ok(principal);
            }
            Err(failure) => break failure.to_string(),
        }
    };
    sleep(sasl.failure_delay).await;
    let _ = write(stream, &[&[HAS_FAILED], why.as_bytes()].concat()).await;
    Err(LinkError::Refused(format!("its login failed: {why}")))
}

async fn write(stream: &mut Stream, token: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(token.len() as u32).to_be_bytes(), token].concat()).await?;
    stream.flush().await
}

async fn read(stream: &mut Stream, max_bytes: usize) -> Result<Vec<u8>, LinkError> {
    let length = stream.read_u32().await? as usize;
    if length > max_bytes {
        return Err(LinkError::TooLarge(length));
    }
    let mut token = vec![0; length];
    stream.read_exact(&mut token).await?;
    Ok(token)
}
