//! A decision in the protocol's words.

use rl_client_core::{Decision, Headers, Refusal, Verdict};

use super::demand::Demand;
use super::limit::unit_of;
use super::messages::{Code, CurrentLimit, Header, Metadata, MetadataField, Response};
use super::messages::{Seconds, Status, Text};
use super::plan::{Part, Plan};
use super::receipt::Receipt;

/// `given_back` is what became of the negative hits, and `decision` of the others.
pub fn of_decision(
    plan: &Plan,
    decision: &Decision,
    given_back: &Decision,
    style: Headers,
) -> Response {
    let status = |part: &Part| match *part {
        Part::Free => ok(0),
        Part::Unlimited => ok(u32::MAX),
        Part::Limited(index) => match &plan.demands[index] {
            demand if demand.is_negative => Status {
                code: Code::Ok.into(),
                ..status_of(demand, given_back)
            },
            demand => status_of(demand, decision),
        },
    };
    let change = decision.tightest().map(|it| style.change(it, &[]));
    let lines = change.into_iter().flat_map(|change| change.lines);
    let mut response = Response {
        overall_code: Code::Ok.into(),
        statuses: plan.parts.iter().map(status).collect(),
        response_headers_to_add: lines.map(|(name, value)| header(name, value)).collect(),
        ..Response::default()
    };
    if let Some(refusal) = decision.refusal() {
        refuse(&mut response, &refusal);
    }
    response
}

/// For a call whose descriptor at `index` is refused before any limit counts it.
pub fn of_refusal(plan: &Plan, index: usize, refusal: &Refusal) -> Response {
    let mut response = Response {
        statuses: vec![ok(0); plan.parts.len()],
        ..Response::default()
    };
    response.statuses[index] = Status {
        code: Code::OverLimit.into(),
        duration_until_reset: refusal.retry_after.map(|seconds| Seconds { seconds }),
        ..Status::default()
    };
    refuse(&mut response, refusal);
    response
}

pub fn add_receipt(response: &mut Response, receipt: &Receipt) {
    let (key, text) = ("receipt".into(), receipt.to_text());
    let value = Some(Text { text });
    let fields = vec![MetadataField { key, value }];
    response.dynamic_metadata = Some(Metadata { fields });
}

fn refuse(response: &mut Response, refusal: &Refusal) {
    response.overall_code = Code::OverLimit.into();
    response.raw_body = refusal.body().into();
    let headers = &mut response.response_headers_to_add;
    headers.push(header("content-type", Refusal::CONTENT_TYPE.into()));
    headers.extend((refusal.retry_after).map(|wait| header("retry-after", wait.to_string())));
}

fn header(name: &str, value: String) -> Header {
    let key = name.into();
    Header { key, value }
}

fn ok(limit_remaining: u32) -> Status {
    Status {
        code: Code::Ok.into(),
        limit_remaining,
        ..Status::default()
    }
}

fn status_of(demand: &Demand, decision: &Decision) -> Status {
    let tightness = |verdict: &&Verdict| (verdict.tightness(), !verdict.figures.allowed);
    let Some(verdict) = demand.verdicts(decision).rev().max_by_key(tightness) else {
        return ok(0);
    };
    let (figures, is_known) = (&verdict.figures, verdict.has_figures());
    let clamped = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
    let (code, remaining, wait_ms) = match verdict.refuses() {
        true => (Code::OverLimit, 0, figures.retry_after_ms),
        false if is_known => (Code::Ok, figures.remaining, figures.reset_after_ms),
        false => return ok(0),
    };
    Status {
        code: code.into(),
        current_limit: is_known.then(|| CurrentLimit {
            requests_per_unit: clamped(figures.limit),
            unit: unit_of(verdict.rule().rate().window().as_millis()).into(),
            name: demand.limit.name.clone(),
        }),
        limit_remaining: clamped(remaining),
        duration_until_reset: wait_ms.map(|ms| Seconds {
            seconds: ms.div_ceil(1000),
        }),
    }
}
