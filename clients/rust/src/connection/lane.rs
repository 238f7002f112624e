//! A second connection, on which a lone hit is written and read by the task that waits for it.
//!
//! Waking the limiter's thread and being woken by it costs a lone hit more than the server does.
//! The lane carries one hit at a time, so a handler that blocks its worker delays no other hit, and
//! no reply lies unread while its deadline runs. Everything else is left to the thread: batches,
//! outages, redirects and TLS.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use redis::{Cmd, ConnectionAddr, ConnectionInfo, RedisResult, Value};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::runtime::{self, Handle, RuntimeFlavor};
use tokio::sync::Mutex;
use tokio::time::{Sleep, sleep};

use super::batch::{Failure, Reply};
use super::dial::Dialer;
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
        if is_alone
            && self.health.is_sound()
            && self.is_at_home()
            && let Ok(mut place) = self.socket.try_lock()
            && let Some(mut socket) = place.take().filter(is_open)
        {
            let reply = tokio::select! {
                biased;
                reply = exchange(&mut socket.stream, &cmd) => reply,
                error = silence_by(socket.timer.as_mut(), self.dialer.deadline) => Err(error),
            };
            match reply {
                // The server has not run the hit, and the thread knows what each error means.
                Ok(Value::ServerError(error)) => {
                    *place = (!is_outage(&error.into())).then_some(socket);
                }
                Ok(reply) => {
                    *place = Some(socket);
                    self.was_used.store(true, Relaxed);
                    return Ok(reply);
                }
                Err(error) => {
                    self.health.failed(&error);
                    return Err(Failure::in_doubt(error));
                }
            }
        }
        by_thread(cmd).await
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
            exchange(&mut socket.stream, &redis::cmd("PING")).await?;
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
    let mut stream = TcpStream::connect((host.as_str(), *port)).await?;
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

/// Between exchanges there is nothing to read, unless the server has closed the connection.
fn is_open(socket: &Socket) -> bool {
    let read = socket.stream.try_read(&mut [0]);
    read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

async fn exchange(stream: &mut TcpStream, cmd: &Cmd) -> RedisResult<Value> {
    stream.write_all(&cmd.get_packed_command()).await?;
    redis::parse_redis_value_async(&mut Default::default(), stream).await
}
