//! Sends one command over and over to a server on loopback, checks every reply, and prints the
//! cost as JSON. `rlbench/load.py` describes the options.
//!
//! It polls and never sleeps, so the server doesn't pay for waking it, as with a remote client.

mod reply;
mod script;

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Instant;

use reply::Expected;
use script::Script;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Connection {
    stream: TcpStream,
    received: Vec<u8>,
    awaited: usize,
    sent_at: Instant,
}

impl Connection {
    fn open(port: u16, database: u32) -> Result<Self> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.write_all(format!("SELECT {database}\r\n").as_bytes())?;
        let mut answer = [0; 5];
        stream.read_exact(&mut answer)?;
        if &answer != b"+OK\r\n" {
            return Err(format!("the server has no database {database}").into());
        }
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            received: Vec::new(),
            awaited: 0,
            sent_at: Instant::now(),
        })
    }

    fn send(&mut self, mut bytes: &[u8], commands: usize) -> Result<()> {
        (self.awaited, self.sent_at) = (commands, Instant::now());
        while !bytes.is_empty() {
            match self.stream.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => bytes = &bytes[written?..],
            }
        }
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8], expected: &Expected) -> Result<()> {
        match self.stream.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Ok(0) => return Err("the server closed the connection".into()),
            size => self.received.extend_from_slice(&buffer[..size?]),
        }
        let mut rest = self.received.as_slice();
        while let Some(size) = expected.check(rest)? {
            rest = &rest[size..];
            self.awaited -= 1;
        }
        self.received.drain(..self.received.len() - rest.len());
        Ok(())
    }
}

struct Load {
    connections: Vec<Connection>,
    pipeline: usize,
    script: Script,
    expected: Expected,
}

impl Load {
    /// Keeps one pipeline in flight on each connection. Returns the seconds that each one took.
    fn run(&mut self, hits: usize) -> Result<Vec<f64>> {
        let pipelines = hits.div_ceil(self.pipeline);
        let mut latencies = Vec::with_capacity(pipelines);
        let (mut unsent, mut request, mut buffer) = (hits, Vec::new(), vec![0; 1 << 16]);
        while latencies.len() < pipelines {
            let finished = latencies.len();
            for connection in &mut self.connections {
                if connection.awaited > 0 {
                    connection.receive(&mut buffer, &self.expected)?;
                    if connection.awaited == 0 {
                        latencies.push(connection.sent_at.elapsed().as_secs_f64());
                    }
                }
                if connection.awaited == 0 && unsent > 0 {
                    let commands = unsent.min(self.pipeline);
                    request.clear();
                    (0..commands).for_each(|_| request.extend_from_slice(self.script.next()));
                    connection.send(&request, commands)?;
                    unsent -= commands;
                }
            }
            if latencies.len() == finished {
                // A replica may share this core.
                std::thread::yield_now();
            }
        }
        Ok(latencies)
    }
}

/// The server's CPU seconds and replicated bytes so far.
fn usage(server: &mut BufReader<TcpStream>) -> Result<(f64, f64)> {
    server.get_mut().write_all(b"INFO\r\n")?;
    let mut header = String::new();
    server.read_line(&mut header)?;
    let mut info = vec![0; header.trim_start_matches('$').trim().parse::<usize>()? + 2];
    server.read_exact(&mut info)?;
    let info = String::from_utf8(info)?;
    let field = |name: &str| -> Result<f64> {
        let value = info.lines().find_map(|line| line.strip_prefix(name));
        Ok(value.ok_or(format!("INFO lacks {name}"))?.parse()?)
    };
    let cpu = field("used_cpu_sys:")? + field("used_cpu_user:")?;
    Ok((cpu, field("master_repl_offset:")?))
}

fn main() -> Result<()> {
    let mut args = pico_args::Arguments::from_env();
    let port = args.value_from_str("--port")?;
    let database = args.value_from_str("--database")?;
    let warm_up = args.value_from_str("--warm-up")?;
    let hits: usize = args.value_from_str("--hits")?;
    let first_client: u64 = args.value_from_str("--first-client")?;
    let command: String = args.value_from_str("--command")?;
    let slots = args.value_from_str("--first-slot")?..=args.value_from_str("--last-slot")?;
    let clients = (first_client..)
        .filter(|&client| slots.contains(&script::slot(&command, client)))
        .take(args.value_from_str("--clients")?);
    let mut load = Load {
        connections: (0..args.value_from_str("--connections")?)
            .map(|_| Connection::open(port, database))
            .collect::<Result<_>>()?,
        pipeline: args.value_from_str("--pipeline")?,
        script: Script::new(
            &command,
            clients.collect(),
            args.value_from_str("--start-ms")?,
            args.value_from_str("--step-ms")?,
        ),
        expected: Expected {
            field: args.opt_value_from_str("--field")?,
            values: args.value_from_str("--least")?..=args.value_from_str("--most")?,
        },
    };
    let mut server = BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?);

    load.run(warm_up)?;
    let (before, start) = (usage(&mut server)?, Instant::now());
    let mut latencies = load.run(hits)?;
    let (seconds, after) = (start.elapsed().as_secs_f64(), usage(&mut server)?);

    latencies.sort_by(f64::total_cmp);
    let p99 = latencies.get(latencies.len() * 99 / 100);
    println!(
        r#"{{"hits":{hits},"seconds":{seconds},"cpu_seconds":{},"replicated_bytes":{},"p99_seconds":{}}}"#,
        after.0 - before.0,
        after.1 - before.1,
        p99.ok_or("--hits must be 1 or more")?,
    );
    Ok(())
}
