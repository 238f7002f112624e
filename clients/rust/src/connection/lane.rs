//! A second connection, on which a lone hit is written and read by the task that waits for it.
//!
//! Waking the limiter's thread and being woken by it costs a lone hit more than the server does.
//! The lane carries one hit at a time, so a handler that blocks its worker delays no other hit, and
//! no reply lies unread while its deadline runs. Everything else is left to the thread: batches,
//! outages, redirects and TLS.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, ConnectionAddr, ConnectionInfo, RedisResult, Value};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, lookup_host};
use tokio::runtime::{self, Handle, RuntimeFlavor};
use tokio::sync::Mutex;
use tokio::time::{Sleep, sleep};

use super::batch::{Failure, Reply};
use super::dial::{Dialer, check_pong};
use super::health::{Health, is_outage};
use super::silence::{silence_by, within};
use super::worker::IDLE;

pub(super) struct Lane {
    dialer: Dialer,
    health: Arc<Health>,
    /// The runtime of the first hit, which is the one that watches the socket.
    home: OnceLock<runtime::Id>,
    /// The hits that are waiting for this server, on either connection.
    hits: AtomicUsize,
    last_was_alone: AtomicBool,
    /// The socket is taken out for each exchange and put back after it. So one that is cancelled or
    /// fails closes it, and its reply can't be taken for the next hit's.
    socket: Mutex<Option<Socket>>,
    was_used: AtomicBool,
}

struct Socket {
    stream: TcpStream,
    timer: Pin<Box<Sleep>>,
}

/// Counts one hit as waiting.
struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Lane {
    pub fn new(dialer: Dialer, health: Arc<Health>) -> Arc<Self> {
        Arc::new(Self {
            dialer,
            health,
            home: OnceLock::new(),
            hits: AtomicUsize::new(0),
            last_was_alone: false.into(),
            socket: Mutex::new(None),
            was_used: false.into(),
        })
    }

    /// Sends the hit on the lane if it is alone and all is well, and else through `by_thread`.
    pub async fn send<F: Future<Output = Reply>>(
        self: &Arc<Self>,
        cmd: Cmd,
        by_thread: impl FnOnce(Cmd) -> F,
    ) -> Reply {
        let is_alone = self.hits.fetch_add(1, Relaxed) == 0;
        let _waiting = Waiting(&self.hits);
        // Under load, the first hit of each batch seems alone too, and is cheaper in that batch.
        let is_quiet = self.last_was_alone.swap(is_alone, Relaxed) && is_alone;
        if is_quiet
            && self.health.is_sound()
            && self.is_at_home()
            // Boxed so that the other hits' futures stay small.
            && let Some(reply) = Box::pin(self.carry(&cmd)).await
        {
            return reply;
        }
        by_thread(cmd).await
    }

    /// `None` if the server has certainly not run the hit.
    async fn carry(&self, cmd: &Cmd) -> Option<Reply> {
        let mut place = self.socket.try_lock().ok()?;
        let mut socket = place.take().filter(is_open)?;
        let reply = tokio::select! {
            biased;
            reply = exchange(&mut socket.stream, cmd) => reply,
            error = silence_by(socket.timer.as_mut(), self.dialer.deadline) => Err(error),
        };
        match reply {
            // An error changes nothing, and the thread knows what each one means.
            Ok(Value::ServerError(error)) => {
                *place = (!is_outage(&error.into())).then_some(socket);
                None
            }
            Ok(reply) => {
                *place = Some(socket);
                self.was_used.store(true, Relaxed);
                Some(Ok(reply))
            }
            Err(error) => {
                self.health.failed(&error);
                Some(Err(Failure::in_doubt(error, None)))
            }
        }
    }

    /// Whether the lane belongs to the caller's runtime. The first to ask opens it.
    fn is_at_home(self: &Arc<Self>) -> bool {
        // A current-thread runtime may have its clock paused, and then a deadline passes at once.
        let is_suitable = |it: &Handle| it.runtime_flavor() == RuntimeFlavor::MultiThread;
        let Some(runtime) = Handle::try_current().ok().filter(is_suitable) else {
            return false;
        };
        let open = || {
            runtime.spawn(keep_open(Arc::downgrade(self), self.dialer.clone()));
            runtime.id()
        };
        *self.home.get_or_init(open) == runtime.id()
    }

    /// Opens the socket, or pings it if it is idle.
    async fn tend(&self, dialer: &mut Dialer) {
        let is_busy = self.was_used.swap(false, Relaxed) && !dialer.has_moved();
        if is_busy {
            return;
        }
        let mut place = self.socket.lock().await;
        let socket = place.take().filter(|_| !dialer.has_moved());
        if !self.health.is_sound() {
            return;
        }
        let timeout = dialer.connect_timeout();
        let answered = async {
            let mut socket = match socket {
                Some(socket) => socket,
                None => connect(dialer.server().await?).await?,
            };
            check_pong(exchange(&mut socket.stream, &redis::cmd("PING")).await?)?;
            Ok(socket)
        };
        *place = within(timeout, answered).await.ok();
        self.was_used.store(place.is_some(), Relaxed);
    }
}

async fn keep_open(lane: Weak<Lane>, mut dialer: Dialer) {
    loop {
        // The sleep comes first: on a runtime without timers it ends this task before a lane is
        // opened.
        sleep(IDLE).await;
        let Some(lane) = lane.upgrade() else { return };
        lane.tend(&mut dialer).await;
    }
}

async fn connect(server: ConnectionInfo) -> RedisResult<Socket> {
    let ConnectionAddr::Tcp(host, port) = server.addr() else {
        return Err(io::Error::from(io::ErrorKind::Unsupported).into());
    };
    let mut stream = first_to_accept(lookup_host((host.as_str(), *port)).await?).await?;
    stream.set_nodelay(true)?;
    let settings = server.redis_settings();
    let auth = |password| {
        redis::cmd("AUTH")
            .arg(settings.username())
            .arg(password)
            .take()
    };
    let select = || redis::cmd("SELECT").arg(settings.db()).take();
    let handshake = [
        settings.password().map(auth),
        (settings.db() != 0).then(select),
    ];
    for cmd in handshake.iter().flatten() {
        exchange(&mut stream, cmd).await?.extract_error()?;
    }
    let timer = Box::pin(sleep(IDLE));
    Ok(Socket { stream, timer })
}

/// Tries all addresses at once, so that one which drops packets delays nothing.
pub(super) async fn first_to_accept(
    addresses: impl Iterator<Item = SocketAddr>,
) -> io::Result<TcpStream> {
    let mut attempts: FuturesUnordered<_> = addresses.map(TcpStream::connect).collect();
    while let Some(attempt) = attempts.next().await {
        if attempt.is_ok() {
            return attempt;
        }
    }
    Err(io::ErrorKind::ConnectionRefused.into())
}

/// Between exchanges there is nothing to read, unless the server has closed the connection.
fn is_open(socket: &Socket) -> bool {
    let read = socket.stream.try_read(&mut [0]);
    read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

async fn exchange(stream: &mut TcpStream, cmd: &Cmd) -> RedisResult<Value> {
    stream.write_all(&cmd.get_packed_command()).await?;
    redis::parse_redis_value_async(&mut Default::default(), stream).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connection::{Endpoint, dial::Role};

    #[tokio::test]
    async fn a_connection_that_a_full_server_has_yet_to_close_is_not_kept() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = ("127.0.0.1", listener.local_addr().unwrap().port());
        let server = Endpoint::new(server).unwrap();
        let mut dialer = Dialer::fixed(server, Role::Server, IDLE * 100);
        let lane = Lane::new(dialer.clone(), Arc::default());
        for (reply, is_kept) in [
            ("-ERR max number of clients reached\r\n", false),
            ("-NOPERM\r\n", true),
        ] {
            let answer = async {
                let (mut stream, _) = listener.accept().await.unwrap();
                stream.write_all(reply.as_bytes()).await.unwrap();
                stream
            };
            let _open = tokio::join!(lane.tend(&mut dialer), answer);
            assert_eq!(lane.socket.lock().await.is_some(), is_kept);
        }
    }
}
