//! A real proxy on its shipped files, of which only the addresses are changed, and a service.
//!
//! `RL_NGINX`, `RL_CADDY` and the like name other programs than those on the `PATH`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, thread};

use tempfile::TempDir;

use super::service::Service;
use super::{Gateway, Request, Response};
use crate::support::{Process, eventually, free_port, in_repository};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Nginx,
    Caddy,
    Traefik,
    Envoy,
}

/// A proxy's configuration, by the name of each file.
#[derive(Clone)]
pub struct Files {
    kind: Kind,
    texts: BTreeMap<String, String>,
}

impl Files {
    pub fn shipped(kind: Kind) -> Self {
        let names: &[&str] = match kind {
            Kind::Nginx => &[
                "nginx.conf",
                "snippets/rl-front.conf",
                "snippets/rl-site.conf",
            ],
            Kind::Caddy => &["Caddyfile"],
            Kind::Traefik => &["traefik.yml", "traefik-dynamic.yml"],
            Kind::Envoy => &["ext-authz.yaml"],
        };
        let read = |name| fs::read_to_string(in_repository("gateway").join(name)).unwrap();
        let texts = names.iter().map(|name| (name.to_string(), read(name)));
        Self {
            kind,
            texts: texts.collect(),
        }
    }

    pub fn set(mut self, name: &str, text: &str) -> Self {
        self.texts.insert(name.into(), text.into());
        self
    }

    pub fn rename(mut self, old: &str, new: &str) -> Self {
        let text = self.texts.remove(old).unwrap();
        self.set(new, &text)
    }

    /// Replaces `old` in every file. One of them must have it.
    #[track_caller]
    pub fn replace(mut self, old: &str, new: &str) -> Self {
        let found = self.texts.values().any(|text| text.contains(old));
        assert!(found, "no file has {old:?}");
        (self.texts.values_mut()).for_each(|text| *text = text.replace(old, new));
        self
    }

    /// Puts `lines` before the line that has `mark`, and indents them as it is.
    #[track_caller]
    pub fn insert(self, lines: &str, mark: &str) -> Self {
        let mut all = self.texts.values().flat_map(|text| text.lines());
        let line = all.find(|line| line.contains(mark)).expect(mark).to_owned();
        let indent = &line[..line.len() - line.trim_start().len()];
        let lines = lines.lines().map(|line| format!("{indent}{line}\n"));
        self.replace(&line, &(lines.collect::<String>() + &line))
    }

    /// Removes the text from `start` up to `end`.
    #[track_caller]
    pub fn cut(self, start: &str, end: &str) -> Self {
        let rest = (self.texts.values()).find_map(|text| Some(&text[text.find(start)?..]));
        let rest = rest.expect(start);
        let part = rest[..rest.find(end).expect(end)].to_owned();
        self.replace(&part, "")
    }

    /// Enables the lines that a comment such as `#https` has switched off.
    #[track_caller]
    pub fn enable(self, mark: &str) -> Self {
        self.replace(&format!("{mark} "), "")
    }
}

pub struct Proxy {
    pub port: u16,
    /// Stands for the port 443 or 8079 of the files.
    pub second_port: u16,
    pub service: Service,
    process: Process,
    folder: TempDir,
}

impl Proxy {
    pub fn start(kind: Kind, gateway: &Gateway) -> Self {
        Self::with(Files::shipped(kind), gateway)
    }

    pub fn with(files: Files, gateway: &Gateway) -> Self {
        let (folder, service) = (TempDir::new().unwrap(), Service::start());
        let (port, second_port) = (free_port(), free_port());
        let here = folder.path().display();
        let addresses = [
            (":3000", format!(":{}", service.port)),
            (":8080", format!(":{}", gateway.port)),
            (":8079", format!(":{second_port}")),
            ("listen 80", format!("listen 127.0.0.1:{port} backlog=2048")),
            ("listen 443", format!("listen 127.0.0.1:{second_port}")),
            ("/run/", format!("{here}/")),
            ("/etc/ssl/", format!("{here}/")),
            (":80 {", format!(":{port} {{\n\tbind 127.0.0.1")),
            ("address: :80\n", format!("address: 127.0.0.1:{port}\n")),
            (
                "0.0.0.0, port_value: 80}",
                format!("127.0.0.1, port_value: {port}}}"),
            ),
            (
                "port_value: 3000}",
                format!("port_value: {}}}", service.port),
            ),
            (
                "port_value: 8080}",
                format!("port_value: {}}}", gateway.port),
            ),
            ("192.0.2.9", "127.0.0.9".into()),
        ];
        for (name, text) in files.texts {
            let text = (addresses.iter()).fold(text, |text, (old, new)| text.replace(old, new));
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }

        let log = File::create(folder.path().join("log")).unwrap();
        let mut command = command(files.kind, folder.path());
        command
            .current_dir(&folder)
            .stderr(log.try_clone().unwrap());
        let process = Process(command.stdout(log).spawn().expect("the proxy is missing"));
        let mut proxy = Self {
            port,
            second_port,
            service,
            process,
            folder,
        };
        eventually("the proxy listens", || {
            assert_eq!(proxy.process.0.try_wait().unwrap(), None);
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        // Traefik listens before it has its routes.
        let probe = Request::new("GET /").caller(250);
        eventually("the proxy routes", || {
            assert!(files.kind != Kind::Traefik || !proxy.log().contains("ERR"));
            proxy.send(&probe).status != 404
        });
        proxy.service.served.store(0, SeqCst);
        proxy
    }

    pub fn send(&self, request: &Request) -> Response {
        request.send(self.port)
    }

    /// How many requests have reached the service.
    pub fn served(&self) -> usize {
        self.service.served.load(SeqCst)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// A file in the proxy's own folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("The proxy's log:\n{}", self.log());
        }
    }
}

fn program(name: &str) -> Command {
    let other = env::var(format!("RL_{}", name.to_uppercase()));
    Command::new(other.unwrap_or(name.into()))
}

/// Runs in one process, keeps to its folder, and opens no other port.
fn command(kind: Kind, folder: &Path) -> Command {
    let mut command;
    match kind {
        Kind::Nginx => {
            let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
            let temporary = temporary
                .map(|name| format!("{name}_temp_path {name};"))
                .concat();
            let main = format!(
                "daemon off; master_process off; user daemon; pid pid; error_log stderr warn;
                 events {{ worker_connections 8192; }}
                 http {{ access_log access; {temporary} include nginx.conf; }}"
            );
            fs::write(folder.join("main"), main).unwrap();
            command = program("nginx");
            command.env("PATH", env::var("PATH").unwrap() + ":/usr/sbin");
            command.args(["-e", "stderr", "-c", "main", "-p"]);
            command.arg(folder);
        }
        Kind::Caddy => {
            fs::write(folder.join("main"), "{\n\tadmin off\n}\nimport Caddyfile\n").unwrap();
            command = program("caddy");
            command.args(["run", "--adapter", "caddyfile", "--config", "main"]);
            command.envs(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder)));
        }
        Kind::Traefik => {
            let shipped = fs::read_to_string(folder.join("traefik.yml")).unwrap();
            let offline = "global: {checkNewVersion: false, sendAnonymousUsage: false}";
            fs::write(folder.join("traefik.yml"), format!("{offline}\n{shipped}")).unwrap();
            command = program("traefik");
            command.arg("--configfile=traefik.yml");
        }
        Kind::Envoy => {
            command = program("envoy");
            command
                .args("-c ext-authz.yaml -l warn --concurrency 1 --disable-hot-restart".split(' '));
        }
    }
    command
}
