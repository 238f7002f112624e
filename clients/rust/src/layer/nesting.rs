//! What the layers that one request passes know of each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Decision, Limiter, RuleDecision};

/// In a request's extensions: the hit of the nearest layer further out, which leads to the others.
#[derive(Clone)]
pub(super) struct Outer(Arc<Link>);

struct Link {
    limiter: Limiter,
    decision: Decision,
    taken_back: AtomicBool,
    next: Option<Outer>,
}

impl Outer {
    pub fn new(limiter: &Limiter, decision: &Decision, next: Option<Self>) -> Self {
        Self(Arc::new(Link {
            limiter: limiter.clone(),
            decision: decision.clone(),
            taken_back: false.into(),
            next,
        }))
    }

    /// The rules that layers further out have charged through this limiter.
    pub fn charged<'a>(&'a self, limiter: &'a Limiter) -> impl Iterator<Item = &'a RuleDecision> {
        self.links()
            .filter(|link| link.limiter.is_clone_of(limiter))
            .flat_map(|link| link.decision.rules())
    }

    /// Refunds every layer so far, because one further in has refused the request.
    pub async fn take_back(&self) {
        for link in self.links().collect::<Vec<_>>() {
            link.taken_back.store(true, Relaxed);
            link.limiter.take_back(&link.decision).await;
        }
    }

    pub fn was_taken_back(&self) -> bool {
        self.0.taken_back.load(Relaxed)
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        std::iter::successors(Some(&*self.0), |link| Some(&*link.next.as_ref()?.0))
    }
}
