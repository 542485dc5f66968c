//! Senders against a server that echoes each frame.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::ensure;

use super::*;
use crate::engine::{Outcome, Plan, drive, nanos};

const MILLISECOND: Duration = Duration::from_millis(1);
const ONE_AT_A_TIME: Batching = Batching { units_per_request: 1, linger: 0, in_flight: 1, answered: true };

/// Frames of the given size, which remember when the units in them were due.
struct Padded {
    bytes: usize,
    dues: Vec<Vec<Nanos>>,
}

impl Requests for Padded {
    fn write(&mut self, out: &mut Vec<u8>, correlation_id: i32, units: u64, due: impl Fn(u64) -> Nanos) -> Result<()> {
        out.extend((self.bytes as u32).to_be_bytes());
        out.extend(correlation_id.to_be_bytes().repeat(self.bytes / 4));
        self.dues.push((0..units).map(due).collect());
        Ok(())
    }

    fn check(&mut self, response: Bytes, correlation_id: i32, _: u64) -> Result<()> {
        ensure!(response == correlation_id.to_be_bytes().repeat(self.bytes / 4), "the echo differs");
        Ok(())
    }
}

fn serve(server: impl FnOnce(TcpStream) + Send + 'static) -> Link {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    thread::spawn(move || server(listener.accept().unwrap().0));
    Link::over(socket.into(), "the test server".to_owned()).unwrap()
}

fn echo(mut socket: TcpStream) {
    let mut buffer = [0; 5000];
    while let Ok(count @ 1..) = socket.read(&mut buffer) {
        socket.write_all(&buffer[..count]).unwrap();
    }
}

fn discard(mut socket: TcpStream) {
    let _ = std::io::copy(&mut socket, &mut std::io::sink());
}

fn plan(duration: Duration) -> Plan {
    Plan { duration, timeout: Duration::from_secs(60), ..Plan::default() }
}

fn sender(link: Link, bytes: usize, batching: Batching, rate: Option<f64>) -> Sender<Padded> {
    Sender::new(link, Padded { bytes, dues: Vec::new() }, batching, rate.map(|rate| Schedule::new(rate, 0.0)))
}

fn run(sender: &mut Sender<Padded>, plan: Plan) -> Result<(Outcome, Meter)> {
    let mut meter = Meter::start(plan, 1)?;
    let outcome = drive(vec![sender], &mut meter, Duration::ZERO, Meter::is_drained)?;
    Ok((outcome, meter))
}

#[test]
fn frames_larger_than_the_socket_buffers_arrive_whole() {
    let mut sender = sender(serve(echo), 8 << 20, Batching { in_flight: 3, ..ONE_AT_A_TIME }, None);
    let (outcome, meter) = run(&mut sender, plan(MILLISECOND).counted(4)).unwrap();
    assert_eq!((outcome, meter.counts.acknowledged), (Outcome::Finished, 4));
}

#[test]
fn lingering_fills_requests_and_each_unit_keeps_its_own_due_time() {
    let batching = Batching { units_per_request: 4, linger: nanos(MILLISECOND * 100), ..ONE_AT_A_TIME };
    let mut sender = sender(serve(echo), 4, batching, Some(1000.0));
    run(&mut sender, plan(MILLISECOND).counted(10)).unwrap();
    let milliseconds = |range: std::ops::Range<u64>| range.map(|n| n * nanos(MILLISECOND)).collect::<Vec<_>>();
    assert_eq!(sender.requests.dues, [milliseconds(0..4), milliseconds(4..8), milliseconds(8..10)]);
}

#[test]
fn a_stall_counts_against_every_unit_that_was_due_during_it() {
    // The first stall lets the backlog out within the grace period; the second outlasts it.
    for stall in [MILLISECOND * 200, MILLISECOND * 1200] {
        let link = serve(move |socket| {
            socket.peek(&mut [0]).unwrap();
            thread::sleep(stall);
            echo(socket);
        });
        let (_, meter) = run(&mut sender(link, 4, ONE_AT_A_TIME, Some(1000.0)), plan(MILLISECOND * 100)).unwrap();
        let latency = meter.ack.percentiles().unwrap();
        assert_eq!((latency.samples, meter.counts.acknowledged + meter.counts.unsent), (100, 100));
        assert!(latency.p50 >= (stall - MILLISECOND * 55).as_micros() as f64, "{latency:?}");
    }
}

#[test]
fn unanswered_requests_count_once_written() {
    let mut sender = sender(serve(discard), 64, Batching { answered: false, ..ONE_AT_A_TIME }, None);
    let (_, meter) = run(&mut sender, plan(MILLISECOND).counted(50)).unwrap();
    assert_eq!(meter.counts.acknowledged, 50);
    assert!(meter.ack.percentiles().is_none());
}

#[test]
fn silence_and_a_closed_connection_end_the_run() {
    let plan = || Plan { timeout: MILLISECOND * 20, ..plan(MILLISECOND).counted(1) };
    let (outcome, _) = run(&mut sender(serve(discard), 4, ONE_AT_A_TIME, None), plan()).unwrap();
    assert_eq!(outcome, Outcome::Stalled);

    let patient = Plan { timeout: Duration::from_secs(60), ..plan() };
    let error = run(&mut sender(serve(drop), 4, ONE_AT_A_TIME, None), patient).err().unwrap();
    assert!(error.to_string().contains("the test server"), "{error}");
}
