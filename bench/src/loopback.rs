//! Bare TCP over loopback between two threads: the ceiling for a broker on the same machine.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde::Serialize;

use crate::args::{pin, positive_duration};
use crate::engine::{Latency, Percentiles, nanos};
use crate::report::{self, MIB};

/// About the size of a bulk Produce request.
const COPY_BYTES: usize = 256 << 10;
/// About the size of a Produce request with one small record.
const PING_BYTES: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// Pin the end that stands for the generator to this CPU
    #[arg(long, value_name = "CPU")]
    cpu: Option<usize>,
    /// Pin the end that stands for the broker to this CPU
    #[arg(long, value_name = "CPU")]
    server_cpu: Option<usize>,
    /// Time for each of the two measurements
    #[arg(long, default_value = "2s", value_parser = positive_duration)]
    duration: Duration,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    copy_mib_per_second: f64,
    round_trip_us: Option<Percentiles>,
}

pub fn run(args: &Args) -> Result<()> {
    let report = Report {
        copy_mib_per_second: between(args, |socket| send_for(socket, args.duration), discard)?,
        round_trip_us: between(args, |socket| ping_for(socket, args.duration), echo)?,
    };
    if args.json {
        return report::print_json(&report);
    }
    let mut row = vec![("copy MiB/s".to_owned(), format!("{:.0}", report.copy_mib_per_second))];
    row.extend(report::latency_cells("round trip", report.round_trip_us));
    report::print_table(&[row])
}

fn between<T: Send>(
    args: &Args,
    client: impl FnOnce(TcpStream) -> Result<T> + Send,
    server: fn(TcpStream) -> Result<()>,
) -> Result<T> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let near = TcpStream::connect(listener.local_addr()?)?;
    let (far, _) = listener.accept()?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    std::thread::scope(|scope| {
        let server = scope.spawn(move || args.server_cpu.map_or(Ok(()), pin).and_then(|()| server(far)));
        let client = scope.spawn(move || args.cpu.map_or(Ok(()), pin).and_then(|()| client(near)));
        let panicked = |_| anyhow!("a loopback thread panicked");
        server.join().map_err(panicked)??;
        client.join().map_err(panicked)?
    })
}

fn send_for(mut socket: TcpStream, duration: Duration) -> Result<f64> {
    let block = vec![0x5a; COPY_BYTES];
    let mut bytes = 0;
    let started = Instant::now();
    while started.elapsed() < duration {
        socket.write_all(&block)?;
        bytes += block.len();
    }
    // The other end closes once it has read everything.
    socket.shutdown(Shutdown::Write)?;
    socket.read_to_end(&mut Vec::new())?;
    Ok(bytes as f64 / MIB / started.elapsed().as_secs_f64())
}

fn discard(mut socket: TcpStream) -> Result<()> {
    let mut block = vec![0; COPY_BYTES];
    while socket.read(&mut block)? > 0 {}
    Ok(())
}

fn ping_for(mut socket: TcpStream, duration: Duration) -> Result<Option<Percentiles>> {
    let mut message = [0x5a; PING_BYTES];
    let mut latency = Latency::new(false);
    let started = Instant::now();
    while started.elapsed() < duration {
        let sent = Instant::now();
        socket.write_all(&message)?;
        socket.read_exact(&mut message)?;
        latency.record(nanos(sent.elapsed()), 1);
    }
    Ok(latency.percentiles())
}

fn echo(mut socket: TcpStream) -> Result<()> {
    let mut message = [0; PING_BYTES];
    loop {
        match socket.read(&mut message)? {
            0 => return Ok(()),
            count => socket.write_all(&message[..count])?,
        }
    }
}
