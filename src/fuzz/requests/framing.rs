//! A connection's bytes, in pieces of any size, through a socket to the broker's own reader on a shard.

use std::cell::RefCell;
use std::io::IoSlice;
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};

use crate::net::{self, Close, ConnectionLimits, FrameMemory, Manner, Probation, Reply, SMALL_FRAME, Service};
use crate::runtime::{Mailbox, ShardOptions, Socket, spawn, spawn_shard, yield_now};

const MAX_FRAME: usize = 2 * SMALL_FRAME;

static SHARD: LazyLock<Mailbox> = LazyLock::new(|| {
    let mailbox = Mailbox::new().unwrap();
    spawn_shard(ShardOptions::default(), mailbox.clone(), std::future::pending::<()>).unwrap();
    mailbox
});

/// Keeps a copy of each frame, and ends the connection at the first that it cannot decode.
#[derive(Clone, Default)]
struct Recorder(Rc<RefCell<Vec<Vec<u8>>>>);

impl Service for Recorder {
    fn may_be_held_back(&self, key: [u8; 2]) -> bool {
        key == [0, 0]
    }

    fn probation(&self) -> Result<Option<Probation>, Close> {
        Ok(None)
    }

    fn take_pause(&self) -> Option<Instant> {
        None
    }

    fn dispatch(&self, frame: Bytes) -> Result<Reply, Close> {
        self.0.borrow_mut().push(frame.to_vec());
        super::decode(frame).ok_or(Close::Quietly)?;
        Ok(Reply { response: Box::pin(async { Ok(None) }), manner: Manner::Pipelined { partitions: 0 } })
    }
}

/// The input is a seed for the pieces' sizes, the KiB of memory for frames, the KiB of zeros that follow the bytes,
/// and the bytes.
pub fn run(input: &[u8]) {
    let &[seed, memory, zeros, ref bytes @ ..] = input else { return };
    let stream = Bytes::from([bytes, &vec![0; usize::from(zeros) << 10]].concat());
    let (expected, (done, outcome)) = (frames_in(&stream), mpsc::channel());
    SHARD.post(move || {
        spawn(async move { done.send(deliver(&stream, seed, usize::from(memory) << 10).await).unwrap() })
    });
    assert!(outcome.recv().unwrap() == expected, "other frames were read than were sent");
}

fn frames_in(mut stream: &[u8]) -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    while let Some(size) = stream.try_get_u32().ok().filter(|&size| size as usize <= MAX_FRAME)
        && let Some(frame) = stream.split_off(..size as usize)
    {
        frames.push(frame.to_vec());
        if super::decode(Bytes::copy_from_slice(frame)).is_none() {
            break;
        }
    }
    frames
}

async fn deliver(mut stream: &[u8], seed: u8, memory: usize) -> Vec<Vec<u8>> {
    // A pair needs no port, and takes the same system calls as TCP.
    let (near, far) = UnixStream::pair().unwrap();
    let closer = near.try_clone().unwrap();
    let [client, server] = [near, far].map(|end| Socket::new(TcpStream::from(OwnedFd::from(end))).unwrap());
    let sending = async {
        let mut rng = fastrand::Rng::with_seed(seed.into());
        while !stream.is_empty() {
            let piece = IoSlice::new(&stream[..stream.len().min(1 << rng.u8(..18))]);
            let Ok(sent) = client.send(&[piece], false, Duration::from_secs(60)).await else { return };
            stream.advance(sent);
            yield_now().await;
        }
        let _ = closer.shutdown(Shutdown::Write);
    };
    let (recorder, limits) = (Recorder::default(), ConnectionLimits { max_frame: MAX_FRAME, max_idle: None });
    let peer = ([127, 0, 0, 1], 0).into();
    futures::join!(sending, net::serve(server, peer, recorder.clone(), FrameMemory::new(memory), limits));
    recorder.0.take()
}

pub fn seeds(requests: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let framed =
        |request: &Vec<u8>, more: usize| [&((request.len() + more) as u32).to_be_bytes()[..], request].concat();
    let seed = |(number, requests): (usize, &[Vec<u8>])| {
        // Every other one ends with a large frame.
        let zeros = number % 2 * 70;
        let head = vec![number as u8, (number * 40) as u8, zeros as u8];
        [head, framed(&requests[0], 0), framed(&requests[1], 0), framed(&requests[2], zeros << 10)].concat()
    };
    requests.windows(3).step_by(30).enumerate().map(seed).collect()
}
