//! What operators see: the counts in `INFO rl`, and `RL.TOP`. None of it is persisted.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::top_keys::TopKeys;
use crate::server::Call;
use rl_core::host::Event;
use rl_core::{Error, Result, number};

static ALLOWED: AtomicU64 = AtomicU64::new(0);
static DENIED: AtomicU64 = AtomicU64::new(0);
static BANS: AtomicU64 = AtomicU64::new(0);
static SHADOW_DENIED: AtomicU64 = AtomicU64::new(0);
/// The keys that enforced rules have denied, and those that shadows would have.
static TOP_KEYS: Mutex<Option<[TopKeys; 2]>> = Mutex::new(None);

fn top_keys() -> MutexGuard<'static, Option<[TopKeys; 2]>> {
    TOP_KEYS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Allocates all the memory that the statistics will ever use.
pub fn start() {
    *top_keys() = Some([TopKeys::new(), TopKeys::new()]);
}

#[inline]
pub fn record(event: Event, times: u64) {
    let counter = match event {
        Event::Allowed => &ALLOWED,
        Event::Denied => &DENIED,
        Event::Banned => &BANS,
        Event::ShadowDenied => &SHADOW_DENIED,
    };
    // The server runs one command at a time, so this needs no locked instruction.
    counter.store(counter.load(Relaxed).wrapping_add(times), Relaxed);
}

pub fn record_key(key: &[u8], event: Event, times: u64, now: u64) {
    if let Some(top_keys) = top_keys().as_mut() {
        top_keys[usize::from(event == Event::ShadowDenied)].record(key, times, now);
    }
}

/// The server puts `rl_` before each name.
pub fn info(field: &mut dyn FnMut(&CStr, u64)) {
    field(c"allowed", ALLOWED.load(Relaxed));
    field(c"denied", DENIED.load(Relaxed));
    field(c"bans", BANS.load(Relaxed));
    field(c"shadow_denied", SHADOW_DENIED.load(Relaxed));
}

pub fn top(call: &Call) -> Result<()> {
    let (arguments, of_shadows) = match &call.arguments()[1..] {
        [others @ .., last] if last.as_ref().eq_ignore_ascii_case(b"SHADOW") => (others, true),
        arguments => (arguments, false),
    };
    let count = match arguments {
        [] => 10,
        [count] => number::count(count.as_ref(), "count")?,
        _ => {
            return Err(Error::invalid(
                "wrong number of arguments: RL.TOP takes only count and SHADOW",
            ));
        }
    };
    let mut top_keys = top_keys();
    let mut ranking = (top_keys.as_mut()).map_or_else(Vec::new, |top| {
        top[usize::from(of_shadows)].ranking(call.now())
    });
    ranking.truncate(count.try_into().unwrap_or(usize::MAX));
    call.reply_array(ranking.len());
    for (key, denials) in ranking {
        call.reply_array(2);
        call.reply_bytes(key);
        call.reply_integer(denials as i64);
    }
    Ok(())
}
