//! The way of one call, from Envoy's request to the answer.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use rl_client_core::Outcome::Decided;
use rl_client_core::{Charges, Decision, Headers, Record, Refusal};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use super::answer;
use super::config::Config;
use super::counts::ReceiptUse;
use super::demand::MOST_REPORTED;
use super::messages::{Request, Response};
use super::plan::{Plan, Return};
use super::receipt::Receipt;
use super::server::{self, Handler};
use crate::file::Standing;
use crate::gateway::{Gateway, Loaded};
use crate::metrics::{Answer, register};
use crate::stop::Stop;

/// Envoy gives every refusal the same status, so only the body tells this one apart.
const FORBIDDEN: Refusal = Refusal {
    status: 403,
    detail: "Forbidden",
    retry_after: None,
    rule: "deny",
};

/// How long an answer with slots is held back. Envoy makes its call even for a caller who has
/// already hung up, and cancels it a moment later. An answer that crossed that would be lost.
const TIME_TO_CANCEL: Duration = Duration::from_millis(2);

/// An answer, and the receipt that is in it.
type Answered = Result<(Response, Option<Receipt>), tonic::Status>;

pub fn serve(listener: TcpListener, gateway: Arc<Gateway>, stop: Stop) -> impl Future<Output = ()> {
    register(&gateway.metrics.registry, Ok(Service(Arc::clone(&gateway))));
    server::serve(listener, Arc::new(Service(gateway)), stop.wait())
}

#[derive(Clone)]
struct Service(Arc<Gateway>);

impl Handler for Service {
    async fn answer(self: Arc<Self>, request: Request) -> Result<Response, tonic::Status> {
        let service = Arc::clone(&self);
        let work = Box::pin(async move { service.call(request).await });
        let mut call = Unfinished(Some((self, work)));
        let (_, work) = call.0.as_mut().expect("it has just been set");
        let answered = work.await;
        call.0 = None;
        Ok(answered?.0)
    }

    fn tls(&self) -> Option<TlsAcceptor> {
        config_of(&self.0.loaded()).tls.clone()
    }
}

/// A call goes on when Envoy cancels it: it may report use, or its request may have been let pass.
/// But its receipt reaches nobody, so its slots are then freed.
struct Unfinished(Option<(Arc<Service>, Work)>);

type Work = Pin<Box<dyn Future<Output = Answered> + Send>>;

impl Drop for Unfinished {
    fn drop(&mut self) {
        let Some((service, work)) = self.0.take().filter(|_| !std::thread::panicking()) else {
            return;
        };
        let finish = async move {
            if let Ok((_, Some(Receipt { mut record, .. }))) = work.await
                && record.holds_slots()
            {
                service
                    .0
                    .limiter
                    .run(|core, _| core.release(&mut record))
                    .await;
                (config_of(&service.0.loaded()).totals).record_receipt(ReceiptUse::Abandoned);
            }
        };
        _ = Handle::try_current().map(|runtime| runtime.spawn(finish));
    }
}

impl Collector for Service {
    fn desc(&self) -> Vec<&Desc> {
        Vec::new()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        config_of(&self.0.loaded()).families()
    }
}

fn config_of(loaded: &Loaded) -> &Config {
    (loaded.file.envoy.as_ref()).expect("a reload can't remove [envoy]")
}

impl Service {
    async fn call(&self, request: Request) -> Answered {
        let (start, loaded, metrics) = (Instant::now(), self.0.loaded(), &self.0.metrics);
        let config = config_of(&loaded);
        let mut plan = Plan::of(&request, config, &loaded.file.callers).map_err(|cause| {
            // Envoy only counts the calls that fail.
            if metrics.checks(Answer::Invalid) == 0 {
                tracing::warn!("refusing a call from Envoy: {cause:#}");
            }
            metrics.record_check(Answer::Invalid, start.elapsed());
            tonic::Status::invalid_argument(format!("{cause:#}"))
        })?;
        for returned in &plan.returns {
            let how = Box::pin(self.take(returned)).await;
            (config.totals).record_receipt(how.unwrap_or(ReceiptUse::Invalid));
        }
        let mut refused = self.refused_address(&plan, &loaded);
        if refused.is_none() && !plan.uncounted.is_empty() {
            refused = Box::pin(self.refused_uncounted(&plan)).await;
        }
        let (result, response, receipt) = match refused {
            Some((result, response)) => (result, response, None),
            None => self.judge(&mut plan, &loaded).await,
        };
        metrics.record_check(result, start.elapsed());
        if receipt.as_ref().is_some_and(|it| it.record.holds_slots()) {
            Box::pin(sleep(TIME_TO_CANCEL)).await;
        }
        Ok((response, receipt))
    }

    /// `None` for a damaged receipt, and for a settlement without a cost.
    async fn take(&self, returned: &Return<'_>) -> Option<ReceiptUse> {
        let (Return::Settle(text, _) | Return::Release(text)) = returned;
        let mut receipt = Receipt::read(text)?;
        let (job, how) = self.0.limiter.with_core(|core, _| {
            core.adopt(&mut receipt.record);
            Some(match returned {
                Return::Settle(_, cost) => {
                    let costs = receipt.costs((*cost)?.min(MOST_REPORTED));
                    (
                        core.settle(&mut receipt.record, &costs).ok()?,
                        ReceiptUse::Settled,
                    )
                }
                Return::Release(_) => (core.release(&mut receipt.record), ReceiptUse::Released),
            })
        })?;
        self.0.limiter.run(|_, _| job).await;
        Some(how)
    }

    fn refused_address(&self, plan: &Plan, loaded: &Loaded) -> Option<(Answer, Response)> {
        plan.addresses.iter().find_map(|&(index, address)| {
            let refused = |refusal: &Refusal| answer::of_refusal(plan, index, refusal);
            match loaded.file.callers.standing(address) {
                Standing::Denied => Some((Answer::Forbidden, refused(&FORBIDDEN))),
                Standing::Allowed => None,
                Standing::Limited => {
                    let ban = self.0.limiter.listed(address)?;
                    Some((Answer::of(&ban), refused(&ban.refusal()?)))
                }
            }
        })
    }

    async fn refused_uncounted(&self, plan: &Plan<'_>) -> Option<(Answer, Response)> {
        let mut check = Charges::default();
        for (_, identity, rule) in &plan.uncounted {
            check.add(identity, rule, None);
        }
        let ban = self.0.limiter.admit(check.only_bans()).await;
        let refusing = ban.verdicts().iter().find(|it| it.refuses())?;
        let (index, ..) = plan.uncounted.get(refusing.charge.position())?;
        let response = answer::of_refusal(plan, *index, &ban.refusal()?);
        Some((Answer::of(&ban), response))
    }

    async fn judge(
        &self,
        plan: &mut Plan<'_>,
        loaded: &Loaded,
    ) -> (Answer, Response, Option<Receipt>) {
        let is_allowed =
            |&(_, address): &_| loaded.file.callers.standing(address) == Standing::Allowed;
        let is_lifted = !plan.addresses.is_empty() && plan.addresses.iter().all(is_allowed);
        let limiter = &self.0.limiter;
        let (mut given_back, mut decision) = (Decision::default(), Decision::default());

        let refunds = plan.charges(|it| it.is_negative && !is_lifted);
        if !refunds.is_empty()
            && let Decided(it) = Box::pin(limiter.run(|core, _| core.uncharge(refunds))).await
        {
            given_back = it;
        }
        let hit = match is_lifted {
            true => (plan.charges(|it| !it.is_negative && !it.is_address)).only_bans(),
            false => plan.charges(|it| !it.is_negative),
        };
        if !hit.is_empty() {
            decision = limiter.admit(hit).await;
        }
        if plan.price_the_shut(&decision) {
            decision = Box::pin(self.judge_again(plan, decision)).await;
        }
        let used = unpaid_use(plan, &decision);
        if !used.is_empty() && !is_lifted {
            Box::pin(limiter.run(|core, _| core.charge(used))).await;
        }

        loaded.counts.record(&decision);
        for demand in plan
            .demands
            .iter()
            .filter(|it| !it.positions.is_empty() && !it.is_negative)
        {
            demand
                .limit
                .counts
                .record_verdicts(demand.verdicts(&decision));
        }
        let mut response = answer::of_decision(plan, &decision, &given_back, loaded.file.headers);
        if decision.verdicts().is_empty() {
            return (Answer::Unlimited, response, None);
        }
        let (result, estimated) = (Answer::of(&decision), plan.estimated());
        let is_open = decision.allowed() && (decision.holds_slots() || !estimated.is_empty());
        let receipt = is_open.then(|| {
            let mut record = Record::default();
            record.add(decision, Headers::None);
            // The receipt may go to another gateway, which could not free them.
            if record.holds_slots() {
                limiter.with_core(|core, now| core.release_in_memory(&mut record, now));
            }
            Receipt { record, estimated }
        });
        receipt
            .iter()
            .for_each(|it| answer::add_receipt(&mut response, it));
        (result, response, receipt)
    }

    async fn judge_again(&self, plan: &mut Plan<'_>, first: Decision) -> Decision {
        let limiter = &self.0.limiter;
        (limiter.run(|core, _| core.take_back(&mut first.into()))).await;
        limiter.admit(plan.charges(|it| !it.is_negative)).await
    }
}

/// The reported use that the hit did not charge, since it was refused or a shadow had no room.
fn unpaid_use(plan: &Plan, decision: &Decision) -> Charges {
    let mut charges = Charges::default();
    for demand in plan
        .demands
        .iter()
        .filter(|it| it.reported > 0 && !it.is_negative)
    {
        if !decision.allowed() || demand.verdicts(decision).any(|it| !it.figures.allowed) {
            for rule in demand.rules_at_cost() {
                charges.add(
                    &demand.identity,
                    &rule.cost(demand.reported.min(MOST_REPORTED)),
                    None,
                );
            }
        }
    }
    charges
}
