//! All that one request, or one call, has been charged.

use serde::{Deserialize, Serialize};

use crate::{Costs, Decision, Error, HeaderChange, Headers, Result, Verdict, Via};

/// The decisions of every guard that a request has passed. Settling, refunding and releasing work
/// on a record, so that they cover the whole request and happen once.
///
/// It may hold the decisions of several limiters. Each limiter acts on its own store's, so give
/// the record to each in turn.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub(crate) decisions: Vec<Decision>,
    /// The decision whose figures go into the response's headers.
    shown: Option<usize>,
    is_ietf: bool,
}

impl Record {
    /// Adds a guard's decision, and gives its index. After a refusal, every limiter must
    /// [take back](crate::Limiter::take_back) the record.
    pub fn add(&mut self, decision: Decision, headers: Headers) -> usize {
        let index = self.decisions.len();
        if !decision.allowed() {
            self.shown = None;
        }
        let tightness = |verdict: Option<&Verdict>| verdict.map(Verdict::tightness);
        if headers != Headers::None && tightness(decision.tightest()) > tightness(self.shown()) {
            self.shown = Some(index);
        }
        self.is_ietf |= headers == Headers::Ietf;
        self.decisions.push(decision);
        index
    }

    /// In the order of the guards.
    pub fn decisions(&self) -> &[Decision] {
        &self.decisions
    }

    /// The rate-limit headers of the response. `own` has the lines that the application has set
    /// itself, of which only those named in [`Headers::NAMES`] matter.
    pub fn headers(&self, own: &[(&[u8], &[u8])]) -> HeaderChange {
        let style = if self.is_ietf {
            Headers::Ietf
        } else {
            Headers::XRateLimit
        };
        (self.shown()).map_or_else(HeaderChange::default, |verdict| style.change(verdict, own))
    }

    pub fn holds_slots(&self) -> bool {
        self.decisions.iter().any(Decision::holds_slots)
    }

    /// How often to renew its slots: three times in the shortest lease. `None` if it holds none.
    pub fn renewal_ms(&self) -> Option<u64> {
        let holders = self.decisions.iter().filter(|it| it.holds_slots());
        let leases = holders.flat_map(|it| &it.verdicts).filter_map(|verdict| {
            match verdict.rule().terms()?.algorithm {
                rl_core::policy::Algorithm::Concurrent { lease_ms } => Some(lease_ms),
                _ => None,
            }
        });
        Some(leases.min()?.div_ceil(3))
    }

    /// For another process, or for a client that keeps no handle. Only this version reads them.
    pub fn to_bytes(&self) -> Vec<u8> {
        let verdicts: usize = self.decisions.iter().map(|it| it.verdicts.len()).sum();
        postcard::to_extend(self, Vec::with_capacity(128 * (verdicts + 1))).unwrap_or_default()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let record = postcard::from_bytes::<Self>(bytes).ok();
        (record.filter(|record| record.decisions.iter().all(Decision::is_sound)))
            .ok_or_else(|| Error::invalid("these bytes are not a decision of this version"))
    }

    fn shown(&self) -> Option<&Verdict> {
        self.decisions.get(self.shown?)?.tightest()
    }

    /// Fails on costs that can't be meant for this record.
    pub(crate) fn check(&self, costs: &Costs) -> Result<()> {
        let verdicts = || self.decisions.iter().flat_map(|it| &it.verdicts);
        let left_out = self.decisions.iter().flat_map(|it| &it.left_out);
        costs.check(verdicts().map(Verdict::rule).chain(left_out))?;
        let highest_cost = |rate: &Verdict| {
            let twins = verdicts().filter(|it| it.charge.shares_count_with(&rate.charge));
            twins.map(|twin| twin.charge.cost()).max()
        };
        let meant = match *costs {
            Costs::Every(1..) => &self.decisions[..],
            Costs::EveryOf(index, 1..) => self.decisions.get(index..=index).unwrap_or_default(),
            _ => return Ok(()),
        };
        let rates = || {
            let verdicts = meant.iter().flat_map(|it| &it.verdicts);
            verdicts.filter(|it| !it.rule().is_concurrent())
        };
        if rates().any(|it| it.charge.via != Via::Hit) {
            return Err(Error::invalid("this hit can be refunded, but not settled"));
        }
        if rates().map(highest_cost).min() != rates().map(highest_cost).max() {
            return Err(Error::invalid(
                "the rules were charged different costs, so give the true ones by name",
            ));
        }
        Ok(())
    }
}

impl From<Decision> for Record {
    /// The record of a call without a request.
    fn from(decision: Decision) -> Self {
        let mut record = Self::default();
        record.add(decision, Headers::XRateLimit);
        record
    }
}
