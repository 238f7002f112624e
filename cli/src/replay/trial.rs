//! Runs one policy over the hits of a log, on the module's own code.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail};
use rl_core::memory::{MemoryStore, Reply};
use rl_core::policy::Algorithm;
use serde::Serialize;

use super::callers::{CallerId, Callers};
use crate::output::{Table, number, percent};
use crate::text::printable;

pub struct Trial {
    policy: String,
    store: MemoryStore,
    /// For each caller.
    refused: Vec<u64>,
}

impl Trial {
    pub fn new(policy: &str) -> Result<Self> {
        for rule in crate::parse_policy(policy)?.rules() {
            if let Algorithm::Concurrent { .. } = rule.algorithm {
                bail!("'{rule}' can't be replayed, since a replay has no requests in progress");
            }
            if rule.shadow {
                bail!("'{rule}' would refuse nothing: take 'shadow' out to see what it would do");
            }
        }
        Ok(Self {
            policy: policy.into(),
            // An eviction would change the result.
            store: MemoryStore::new(usize::MAX),
            refused: Vec::new(),
        })
    }

    pub fn hit(&mut self, now_ms: u64, caller: CallerId) -> Result<()> {
        let call = [b"RL.HIT", &caller.to_le_bytes()[..], self.policy.as_bytes()];
        let reply = (self.store.call(&call, now_ms))
            .map_err(|error| anyhow!("{}", error.cause()))
            .with_context(|| format!("can't replay '{}'", self.policy))?;
        if matches!(reply, Reply::Array(fields) if matches!(fields[0], Reply::Integer(0))) {
            *super::slot(&mut self.refused, caller) += 1;
        }
        Ok(())
    }

    /// `requests` has the number of each caller's requests.
    pub fn report(self, callers: &Callers, requests: &[u64], top: usize) -> Outcome {
        let worst = callers.highest(&self.refused, top).into_iter();
        let worst = worst.map(|(id, caller)| Refused {
            caller,
            refused: self.refused[id as usize],
            requests: requests[id as usize],
        });
        Outcome {
            policy: printable(&self.policy),
            refused: self.refused.iter().sum(),
            callers: self.refused.iter().filter(|&&count| count > 0).count() as u64,
            worst: worst.collect(),
        }
    }
}

#[derive(Serialize)]
pub struct Outcome {
    policy: String,
    refused: u64,
    /// Those who were refused at least once.
    callers: u64,
    worst: Vec<Refused>,
}

#[derive(Serialize)]
struct Refused {
    caller: String,
    refused: u64,
    requests: u64,
}

pub fn write_tables(
    f: &mut fmt::Formatter<'_>,
    outcomes: &[Outcome],
    requests: u64,
    callers: u64,
) -> fmt::Result {
    let mut table = Table::new(&["POLICY", ">REFUSED", ">SHARE", ">CALLERS", ">SHARE"]);
    for outcome in outcomes {
        table.row([
            outcome.policy.clone(),
            number(outcome.refused),
            percent(outcome.refused, requests),
            number(outcome.callers),
            percent(outcome.callers, callers),
        ]);
    }
    write!(f, "\n{table}")?;
    for outcome in outcomes.iter().filter(|each| !each.worst.is_empty()) {
        let mut table = Table::new(&["CALLER", ">REFUSED", ">REQUESTS"]);
        for each in &outcome.worst {
            let [refused, requests] = [each.refused, each.requests].map(number);
            table.row([each.caller.clone(), refused, requests]);
        }
        write!(f, "\nMost refused by {}:\n{table}", outcome.policy)?;
    }
    Ok(())
}
