//! A network between the limiter and its server that a test can interfere with.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::eventually;
use super::server::Server;
use super::web::listen;

pub struct Relay {
    address: SocketAddr,
    target_port: AtomicU16,
    lose_reply: AtomicBool,
    closed_by_client: AtomicBool,
    /// A word, and how many more commands with it pass before the network fails.
    countdown: Mutex<Option<(&'static str, usize)>>,
    /// That failure is put off while a test holds this.
    pub suspense: tokio::sync::Mutex<()>,
}

impl Relay {
    pub fn to(server: &Server) -> Arc<Self> {
        let (listener, site) = listen();
        let relay = Arc::new(Self {
            address: site.0,
            target_port: server.port.into(),
            lose_reply: false.into(),
            closed_by_client: false.into(),
            countdown: Mutex::default(),
            suspense: Default::default(),
        });
        let shared = Arc::clone(&relay);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&shared).carry(client));
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// Applies to new connections only, as a change in DNS does.
    pub fn lead_to(&self, server: &Server) {
        self.target_port.store(server.port, SeqCst);
    }

    /// Closes the connection in place of passing on the next reply, other than to a ping.
    pub fn lose_next_reply(&self) {
        self.lose_reply.store(true, SeqCst);
    }

    /// Closes new connections at once, until it is led to a server again.
    pub fn refuse(&self) {
        self.target_port.store(0, SeqCst);
    }

    pub fn is_refusing(&self) -> bool {
        self.target_port.load(SeqCst) == 0
    }

    /// Lets the `nth` command with this word run, loses its reply, and then refuses.
    pub fn fail_at_reply_to(&self, word: &'static str, nth: usize) {
        *self.countdown.lock().unwrap() = Some((word, nth));
    }

    /// Whether these commands are the last that the server may get.
    fn ends_countdown(&self, commands: &[u8]) -> bool {
        let ends = |(word, left): &mut (&str, usize)| {
            *left -= usize::from(String::from_utf8_lossy(commands).contains(*word));
            *left == 0
        };
        self.countdown.lock().unwrap().take_if(ends).is_some()
    }

    pub async fn closed_by_client(&self) {
        let closed = async || self.closed_by_client.load(SeqCst);
        eventually("the client closes its end", closed).await;
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        if self.is_refusing() {
            return Ok(());
        }
        let is_failing = AtomicBool::new(false);
        let mut server = TcpStream::connect(("127.0.0.1", self.target_port.load(SeqCst))).await?;
        let (mut from_client, mut to_client) = client.split();
        let (mut from_server, mut to_server) = server.split();
        let replies = async {
            let mut buffer = [0; 4096];
            loop {
                let length = from_server.read(&mut buffer).await?;
                let is_pong = buffer[..length] == *b"+PONG\r\n";
                if !is_pong && is_failing.load(SeqCst) {
                    drop(self.suspense.lock().await);
                    self.refuse();
                    return to_client.shutdown().await;
                }
                if length == 0 || (!is_pong && self.lose_reply.swap(false, SeqCst)) {
                    return to_client.shutdown().await;
                }
                to_client.write_all(&buffer[..length]).await?;
            }
        };
        let commands = async {
            let mut buffer = [0; 4096];
            while let length @ 1.. = from_client.read(&mut buffer).await? {
                is_failing.fetch_or(self.ends_countdown(&buffer[..length]), SeqCst);
                to_server.write_all(&buffer[..length]).await?;
            }
            self.closed_by_client.store(true, SeqCst);
            Ok(())
        };
        tokio::try_join!(replies, commands).map(drop)
    }
}
