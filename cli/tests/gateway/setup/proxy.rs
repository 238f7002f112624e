//! A real proxy on its shipped file, of which only the addresses are changed, and a service.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{env, io, thread};

use tempfile::TempDir;

use super::{Gateway, Request, Response};
use crate::support::{Process, eventually, free_port, in_repository};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Nginx,
    Caddy,
    Traefik,
}

pub struct Proxy {
    pub port: u16,
    served: Arc<AtomicUsize>,
    process: Process,
    folder: TempDir,
}

impl Proxy {
    pub fn start(kind: Kind, gateway: &Gateway) -> Self {
        Self::edited(kind, gateway, str::to_owned)
    }

    /// `edit` adds to the file what a user might.
    pub fn edited(kind: Kind, gateway: &Gateway, edit: impl Fn(&str) -> String) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let (service, served) = service();
        let (name, listen) = match kind {
            Kind::Nginx => (
                "nginx.conf",
                Some(("listen 80;", "listen 127.0.0.1:PORT backlog=2048;")),
            ),
            Kind::Caddy => ("Caddyfile", Some((":80 {", ":PORT {\n\tbind 127.0.0.1"))),
            Kind::Traefik => ("traefik-dynamic.yml", None),
        };
        let mut text = edit(&fs::read_to_string(in_repository("gateway").join(name)).unwrap());
        let ports = [(":8080", gateway.port), (":3000", service)];
        let ports = ports.map(|(shipped, ours)| (shipped, format!(":{ours}")));
        let listen =
            listen.map(|(shipped, ours)| (shipped, ours.replace("PORT", &port.to_string())));
        for (shipped, ours) in ports.into_iter().rev().chain(listen) {
            assert!(text.contains(shipped), "{name} has no {shipped}");
            text = text.replace(shipped, &ours);
        }
        fs::write(folder.path().join(name), text).unwrap();

        let log = File::create(folder.path().join("log")).unwrap();
        let mut command = command(kind, folder.path(), port);
        command
            .current_dir(&folder)
            .stderr(log.try_clone().unwrap());
        let process = Process(command.stdout(log).spawn().expect("the proxy is missing"));
        let mut proxy = Self {
            port,
            served,
            process,
            folder,
        };
        eventually("the proxy listens", || {
            assert_eq!(proxy.process.0.try_wait().unwrap(), None);
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        // Traefik listens before it has its routes.
        let probe = Request::new("GET /").caller(250);
        eventually("the proxy routes", || proxy.send(&probe).status != 404);
        proxy.served.store(0, SeqCst);
        proxy
    }

    pub fn send(&self, request: &Request) -> Response {
        request.send(self.port)
    }

    /// How many requests have reached the service.
    pub fn served(&self) -> usize {
        self.served.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
            eprintln!("The proxy's log:\n{log}");
        }
    }
}

/// Runs in one process, keeps to its folder, and opens no other port.
fn command(kind: Kind, folder: &Path, port: u16) -> Command {
    let mut command;
    match kind {
        Kind::Nginx => {
            let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
            let temporary = temporary
                .map(|name| format!("{name}_temp_path {name};"))
                .concat();
            let main = format!(
                "daemon off; master_process off; pid pid; error_log stderr warn;
                 events {{ worker_connections 4096; }}
                 http {{ access_log off; {temporary} include nginx.conf; }}"
            );
            fs::write(folder.join("main"), main).unwrap();
            command = Command::new("nginx");
            command.env("PATH", env::var("PATH").unwrap() + ":/usr/sbin");
            command.args(["-c", "main", "-p"]).arg(folder);
        }
        Kind::Caddy => {
            fs::write(folder.join("main"), "{\n\tadmin off\n}\nimport Caddyfile\n").unwrap();
            command = Command::new("caddy");
            command.args(["run", "--adapter", "caddyfile", "--config", "main"]);
            command.envs(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder)));
        }
        Kind::Traefik => {
            command = Command::new(env::var("TRAEFIK").unwrap_or("traefik".into()));
            command.arg(format!("--entrypoints.web.address=127.0.0.1:{port}"));
            command.arg("--providers.file.filename=traefik-dynamic.yml");
            command.args([
                "--global.checknewversion=false",
                "--global.sendanonymoususage=false",
            ]);
        }
    }
    command
}

/// A service that answers with the request that it got. It has a limiter of its own at `/own`, and
/// forbids `/secret`.
fn service() -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let served = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&served);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let counter = Arc::clone(&counter);
            thread::spawn(move || echo(&stream, &counter));
        }
    });
    (port, served)
}

fn echo(mut stream: &TcpStream, served: &AtomicUsize) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        if reader.read_line(&mut request)? == 0 {
            return Ok(());
        }
    }
    request.make_ascii_lowercase();
    let length = (request.lines()).find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    reader.take(length).read_to_string(&mut request)?;
    served.fetch_add(1, SeqCst);
    let start = match request.split(' ').nth(1) {
        Some("/own") => {
            "200 OK\r\nX-RateLimit-Limit: 7\r\nX-RateLimit-Remaining: 1\r\nX-RateLimit-Reset: 9"
        }
        Some("/secret") => "403 Forbidden",
        _ => "200 OK",
    };
    let length = request.len();
    let head = format!("HTTP/1.1 {start}\r\nConnection: close\r\nContent-Length: {length}");
    stream.write_all(format!("{head}\r\n\r\n{request}").as_bytes())
}
