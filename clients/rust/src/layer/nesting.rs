//! What the layers that one request passes know of each other.

use futures_util::future::join_all;

use crate::{Decision, Limiter, RuleDecision};

/// In a request's extensions: the hit of the nearest layer further out, which leads to the others.
#[derive(Clone)]
pub(super) struct Outer {
    pub limiter: Limiter,
    pub decision: Decision,
    pub next: Option<Box<Outer>>,
}

impl Outer {
    /// The rules that layers further out have charged through this limiter.
    pub fn charged<'a>(&'a self, limiter: &'a Limiter) -> impl Iterator<Item = &'a RuleDecision> {
        self.layers()
            .filter(|layer| layer.limiter.is_clone_of(limiter))
            .flat_map(|layer| layer.decision.rules())
    }

    /// Refunds every layer so far, because one further in has refused the request. The refunds begin
    /// together, so that all complete if the caller goes.
    pub async fn take_back(&self) {
        let layers = self.layers();
        join_all(layers.map(|layer| layer.limiter.take_back(&layer.decision))).await;
    }

    fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |layer| layer.next.as_deref())
    }
}
