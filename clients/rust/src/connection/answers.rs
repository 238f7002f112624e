//! The way of replies from the limiter's thread back to their callers.
//!
//! Waking a task from another thread costs more than all else that a hit does. So for gathered
//! hits, one task takes a batch's replies to the callers' runtime, and wakes them from there. An
//! application's hits get theirs directly, since all of its workers may be blocked.

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::batch::{Reply, Routing};

/// One who waits for a reply.
pub(super) struct Caller {
    pub reply: oneshot::Sender<Reply>,
    /// The runtime of a gathered hit.
    home: Option<Handle>,
}

/// Replies for the callers on one runtime. They are handed out when this is dropped, so also if
/// that runtime has shut down.
#[derive(Default)]
struct Parcel(Vec<(oneshot::Sender<Reply>, Reply)>);

impl Caller {
    pub fn new(routing: Routing) -> (Self, oneshot::Receiver<Reply>) {
        let (reply, replied) = oneshot::channel();
        let home = (routing == Routing::Gathered).then(Handle::current);
        (Self { reply, home }, replied)
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        (self.0.drain(..)).for_each(|(caller, reply)| _ = caller.send(reply));
    }
}

pub(super) fn hand_out(answers: impl Iterator<Item = (Caller, Reply)>) {
    let (mut first_home, mut parcel) = (None::<Handle>, Parcel::default());
    for (caller, reply) in answers {
        let is_first = |home: Handle| home.id() == first_home.get_or_insert(home).id();
        match caller.home.is_some_and(is_first) {
            true => parcel.0.push((caller.reply, reply)),
            false => _ = caller.reply.send(reply),
        }
    }
    if let Some(home) = first_home.filter(|_| parcel.0.len() > 1) {
        home.spawn(async { drop(parcel) });
    }
}

#[cfg(test)]
mod tests {
    use redis::Value;
    use tokio::runtime::Builder;

    use super::*;

    #[test]
    fn a_runtime_that_is_blocked_or_gone_holds_up_no_reply_for_another() {
        let runtime = || Builder::new_multi_thread().worker_threads(1).build();
        let [blocked, other] = [runtime().unwrap(), runtime().unwrap()];
        let (unblock, blocker) = std::sync::mpsc::channel::<()>();
        blocked.spawn(async move { blocker.recv() });
        let answer_all = |homes: &[&Handle]| {
            let call = |home: &&Handle| (home.enter(), Caller::new(Routing::Gathered)).1;
            let (callers, replies): (Vec<_>, Vec<_>) = homes.iter().map(call).unzip();
            hand_out((callers.into_iter()).zip((0..).map(|it| Ok(Value::Int(it)))));
            replies
        };
        let is =
            |number, reply: Option<Reply>| reply.and_then(Result::ok) == Some(Value::Int(number));

        let home = blocked.handle().clone();
        let mut replies = answer_all(&[&home, other.handle(), &home]);
        assert!(is(1, replies.remove(1).try_recv().ok()));
        drop((unblock, blocked));
        assert!(is(0, replies[0].try_recv().ok()) && is(2, replies[1].try_recv().ok()));

        let mut replies = answer_all(&[&home, &home]);
        assert!(is(0, replies[0].try_recv().ok()) && is(1, replies[1].try_recv().ok()));
    }
}
