//! The way of one check, from the proxy's request to the response.

use std::net::SocketAddr;

use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use rl_client_core::Decision;
use rl_client_core::guard::Path;

use crate::check::{self, Check};
use crate::file::Standing;
use crate::gateway::{Gateway, Loaded};
use crate::limits::{Caller, Demand};
use crate::matching::Found;
use crate::metrics::Answer;
use crate::response::{Asked, Form};
use crate::server::text;

/// What is known of a request before Redis is asked.
#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
enum Case {
    Forbidden,
    Exempt,
    /// Its address is on the ban list.
    Listed(Decision),
    Limited(Demand),
}

impl Gateway {
    pub async fn check(&self, request: Parts, peer: SocketAddr) -> (Answer, Response<Bytes>) {
        let loaded = self.loaded();
        let asked = Asked::by(&request);
        let (asked, case) = match (asked, self.case(&loaded, &request, peer).await) {
            (Ok(asked), Ok(case)) => (asked, case),
            (Err(fault), _) | (_, Err(fault)) => return self.invalid(fault, peer),
        };
        let form = Form::new(asked, request);
        let decision = match case {
            Case::Forbidden => return (Answer::Forbidden, form.forbidden()),
            Case::Exempt => None,
            Case::Listed(decision) => Some(decision),
            Case::Limited(demand) => self.decide(demand).await,
        };
        let Some(decision) = decision else {
            return (Answer::Unlimited, form.yes());
        };
        loaded.counts.record(&decision);
        (
            Answer::of(&decision),
            form.decided(&decision, loaded.file.headers),
        )
    }

    async fn case(
        &self,
        loaded: &Loaded,
        request: &Parts,
        peer: SocketAddr,
    ) -> Result<Case, String> {
        let (file, headers) = (&loaded.file, check::lines(request));
        let (client, notice) = (file.callers.addresses).client(&check::for_address(&headers, peer));
        if let Some(notice) = notice {
            tracing::warn!("{}", notice.text);
        }
        let address = client.ip.unwrap_or(peer.ip());
        let standing = file.callers.standing(address);
        if standing == Standing::Denied {
            return Ok(Case::Forbidden);
        }
        let check = Check::read(request, &headers, loaded.index.needs)?;
        if file.exempt.contains(Path::Encoded(check.path)) {
            return Ok(Case::Exempt);
        }
        let is_allowed = standing == Standing::Allowed;
        if !is_allowed && let Some(decision) = self.limiter.listed(address) {
            return Ok(Case::Listed(decision));
        }

        let matching = loaded.index.matching(&check.target);
        let mut token = Found::Nothing;
        if let Some(tokens) = &loaded.tokens
            && matching
                .iter()
                .any(|position| loaded.reads_claims[*position])
        {
            token = match tokens.from.find_token(&check) {
                Found::One(text) => (tokens.verified(&text, &self.metrics.tokens).await)
                    .map_or(Found::Nothing, Found::One),
                other => other.and_then(|_| None),
            };
        }
        let mut caller = Caller {
            check: &check,
            client,
            token,
            is_allowed,
            last_identity: None,
        };
        let mut demand = Demand::default();
        for position in matching {
            if file.limits[position].add_to(&mut demand, &mut caller) {
                loaded.missing.record(position);
            }
        }
        Ok(Case::Limited(demand))
    }

    /// `None` if no limit applies.
    async fn decide(&self, demand: Demand) -> Option<Decision> {
        if let Some(check) = demand.ban_check() {
            // Boxed, so that each check's future needn't have room for two hits.
            let decision = Box::pin(self.limiter.admit(check)).await;
            if !decision.allowed() {
                return Some(decision);
            }
        }
        match demand.charges.is_empty() {
            true => None,
            false => Some(self.limiter.admit(demand.charges).await),
        }
    }

    fn invalid(&self, fault: String, peer: SocketAddr) -> (Answer, Response<Bytes>) {
        // nginx shows a caller only a 500, and logs only the status.
        if self.metrics.checks(Answer::Invalid) == 0 {
            tracing::warn!(%peer, "refusing a check: {fault}");
        }
        (Answer::Invalid, text(StatusCode::BAD_REQUEST, fault + "\n"))
    }
}
