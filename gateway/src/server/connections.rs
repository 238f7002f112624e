//! Bounds what the connections hold: descriptors, memory and time.
//!
//! At a bound, the gateway closes a connection that is not waiting for a decision. Refusing the new
//! one would let those that do nothing shut the proxies out.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use prometheus::IntGauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::timeout;

use crate::metrics::WELL_NAMED;

const MOST_CONNECTIONS: u64 = 4096;
/// A connection's buffers stay as large as its largest message. This much is each one's own.
const OWN_BYTES: usize = 8 << 10;
/// What all of them may hold beyond their own.
const SHARED_BYTES: usize = 32 << 20;
/// Longer than proxies keep an idle connection, since a check can be lost as one closes.
const LONGEST_IDLE: Duration = Duration::from_secs(600);
const LONGEST_HEAD: Duration = Duration::from_secs(10);
/// A new connection has this long for its first check before it must make room for another.
const FIRST_CHANCE: Duration = Duration::from_millis(100);

const IDLE: u8 = 0;
const READING: u8 = 1;
const DECIDING: u8 = 2;
const CLOSING: u8 = 3;

pub struct Connections {
    places: Arc<Semaphore>,
    open: Mutex<HashMap<u64, Arc<State>>>,
    next_id: AtomicU64,
    shared_bytes: AtomicUsize,
    start: Instant,
    pub count: IntGauge,
}

#[derive(Default)]
struct State {
    phase: AtomicU8,
    /// When it became idle or began a head, in milliseconds from the start.
    since_ms: AtomicU64,
    /// The bytes of the head that is being read.
    head_bytes: AtomicUsize,
    shared_bytes: AtomicUsize,
    task: OnceLock<AbortHandle>,
}

/// A connection's place among the open ones, until this is dropped.
pub struct Connection {
    all: Arc<Connections>,
    id: u64,
    state: Arc<State>,
    _place: OwnedSemaphorePermit,
}

impl Connections {
    /// Half of the process's `descriptors` stay for Redis and the rest.
    pub fn new(descriptors: u64) -> Arc<Self> {
        let most = (descriptors / 2).min(MOST_CONNECTIONS);
        Arc::new(Self {
            places: Arc::new(Semaphore::new(most as usize)),
            open: Mutex::default(),
            next_id: AtomicU64::new(0),
            shared_bytes: AtomicUsize::new(0),
            start: Instant::now(),
            count: IntGauge::new("rl_gateway_connections", "Open HTTP connections.")
                .expect(WELL_NAMED),
        })
    }

    /// Makes room, if it must, by closing the connection that has waited longest.
    pub async fn admit(self: &Arc<Self>) -> Connection {
        let place = loop {
            if self.places.available_permits() == 0 {
                let now = self.start.elapsed();
                self.close_one(|state| state.age(now).checked_sub(FIRST_CHANCE));
            }
            let place = Arc::clone(&self.places).acquire_owned();
            if let Ok(Ok(place)) = timeout(FIRST_CHANCE / 4, place).await {
                break place;
            }
        };
        let (id, state) = (self.next_id.fetch_add(1, Relaxed), Arc::<State>::default());
        state.since_ms.store(self.now_ms(), Relaxed);
        self.count.inc();
        self.open().insert(id, Arc::clone(&state));
        Connection {
            all: Arc::clone(self),
            id,
            state,
            _place: place,
        }
    }

    /// Closes the connections that will have waited too long at `now`.
    pub fn sweep(&self, now: Instant) {
        for state in self.open().values() {
            let age = state.age(now - self.start);
            match state.phase.load(Relaxed) {
                READING if age > LONGEST_HEAD => self.close(state),
                IDLE if age > LONGEST_IDLE => self.close(state),
                // It may have been closed before its task was known.
                CLOSING => state.abort(),
                _ => {}
            }
        }
    }

    /// Closes the waiting connection with the highest rank. False if none has a rank.
    fn close_one<R: Ord>(&self, rank: impl Fn(&State) -> Option<R>) -> bool {
        let open = self.open();
        let waiting = open.values().filter(|it| it.phase.load(Relaxed) < DECIDING);
        let ranked = waiting.filter_map(|state| Some((rank(state)?, state)));
        let highest = ranked.max_by(|a, b| a.0.cmp(&b.0));
        highest.map(|(_, state)| self.close(state)).is_some()
    }

    fn close(&self, state: &State) {
        let unless_deciding = |phase| (phase < DECIDING).then_some(CLOSING);
        if (state.phase.fetch_update(Relaxed, Relaxed, unless_deciding)).is_ok() {
            self.give_back(state);
            state.abort();
        }
    }

    fn give_back(&self, state: &State) {
        let held = state.shared_bytes.swap(0, Relaxed);
        self.shared_bytes.fetch_sub(held, Relaxed);
    }

    fn now_ms(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    fn open(&self) -> MutexGuard<'_, HashMap<u64, Arc<State>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn abort(&self) {
        if let Some(task) = self.task.get() {
            task.abort();
        }
    }

    fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(Duration::from_millis(self.since_ms.load(Relaxed)))
    }
}

impl Connection {
    /// Serves the connection on a task that ends if the connection must make room.
    pub fn spawn(&self, serve: impl Future<Output: Send> + Send + 'static) {
        _ = self.state.task.set(tokio::spawn(serve).abort_handle());
    }

    pub fn has_read(&self, bytes: usize) {
        let head_bytes = self.state.head_bytes.fetch_add(bytes, Relaxed) + bytes;
        self.has_buffered(head_bytes);
    }

    /// Notes that there is nothing more to read for now. A part of a head starts its time.
    pub fn must_wait(&self) {
        let state = &self.state;
        let begin = || (state.phase).compare_exchange(IDLE, READING, Relaxed, Relaxed);
        if state.head_bytes.load(Relaxed) > 0 && begin().is_ok() {
            state.since_ms.store(self.all.now_ms(), Relaxed);
        }
    }

    /// If the shared memory runs out, those that hold most of it are closed: maybe this one.
    pub fn has_buffered(&self, bytes: usize) {
        if bytes <= OWN_BYTES {
            return;
        }
        let (all, shared) = (&self.all, bytes - OWN_BYTES);
        let more = shared.saturating_sub(self.state.shared_bytes.fetch_max(shared, Relaxed));
        all.shared_bytes.fetch_add(more, Relaxed);
        let held = |state: &State| Some(state.shared_bytes.load(Relaxed)).filter(|it| *it > 0);
        while all.shared_bytes.load(Relaxed) > SHARED_BYTES && all.close_one(held) {}
    }

    /// Notes a whole head. False if the connection is closing, and so nothing may be charged.
    /// While it `decides`, it isn't closed, since its request may have been charged already.
    pub fn begin_answer(&self, decides: bool) -> bool {
        self.state.head_bytes.store(0, Relaxed);
        let next = if decides { DECIDING } else { IDLE };
        let unless_closing = |phase| (phase != CLOSING).then_some(next);
        (self
            .state
            .phase
            .fetch_update(Relaxed, Relaxed, unless_closing))
        .is_ok()
    }

    pub fn end_answer(&self, now: Instant) {
        let state = &self.state;
        (state.since_ms).store((now - self.all.start).as_millis() as u64, Relaxed);
        _ = (state.phase).compare_exchange(DECIDING, IDLE, Relaxed, Relaxed);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.count.dec();
        self.all.open().remove(&self.id);
        self.all.give_back(&self.state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_closing(connection: &Connection) -> bool {
        connection.state.phase.load(Relaxed) == CLOSING
    }

    #[tokio::test]
    async fn an_unfinished_head_has_ten_seconds_and_an_idle_connection_ten_minutes() {
        let all = Connections::new(100);
        let three = [all.admit().await, all.admit().await, all.admit().await];
        three[0].has_read(10);
        three.iter().for_each(Connection::must_wait);
        assert!(three[2].begin_answer(true));
        let closing_after = |seconds| {
            all.sweep(all.start + Duration::from_secs(seconds));
            three.each_ref().map(is_closing)
        };
        assert_eq!(closing_after(9), [false, false, false]);
        assert_eq!(closing_after(60), [true, false, false]);
        assert_eq!(closing_after(700), [true, true, false]);
        assert!(!three[0].begin_answer(true));
    }

    #[tokio::test]
    async fn the_largest_heads_make_room_and_a_closed_one_gives_its_memory_back() {
        let all = Connections::new(100);
        let three = [all.admit().await, all.admit().await, all.admit().await];
        three[0].has_read(OWN_BYTES + SHARED_BYTES / 4);
        three[1].has_read(OWN_BYTES + SHARED_BYTES * 3 / 4);
        assert_eq!(three.each_ref().map(is_closing), [false; 3]);
        three[2].has_read(OWN_BYTES + 1);
        assert_eq!(three.each_ref().map(is_closing), [false, true, false]);
        drop(three);
        assert_eq!(all.shared_bytes.load(Relaxed), 0);
    }
}
