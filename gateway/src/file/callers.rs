//! How a caller's address is found, and what the file says of it.

use std::net::IpAddr;

use rl_client_core::guard::{Addresses, Networks};

use super::value::entries;
use super::{Result, Written};

#[derive(Default)]
pub struct Callers {
    pub addresses: Addresses,
    deny: Networks,
    allow: Networks,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// It is refused, whatever it asks for.
    Denied,
    /// Only a ban on an identity other than an address stops it.
    Allowed,
    Limited,
}

impl Callers {
    pub(super) fn read(written: &Written) -> Result<Self> {
        let mut callers = Self::default();
        for (name, texts) in [
            ("trusted_proxies", entries(&written.trusted_proxies)),
            ("trusted_hops", Vec::from_iter(written.trusted_hops.clone())),
            (
                "address_header",
                Vec::from_iter(written.address_header.clone()),
            ),
            ("ipv6_prefix", Vec::from_iter(written.ipv6_prefix.clone())),
        ] {
            for text in texts {
                text.read(|text| callers.addresses.set(name, text))?;
            }
        }
        for text in entries(&written.deny) {
            text.read(|text| callers.deny.add("deny", text))?;
        }
        for text in entries(&written.allow) {
            text.read(|text| callers.allow.add("allow", text))?;
        }
        Ok(callers)
    }

    pub fn standing(&self, address: IpAddr) -> Standing {
        if self.deny.contains(address) {
            Standing::Denied
        } else if self.allow.contains(address) {
            Standing::Allowed
        } else {
            Standing::Limited
        }
    }
}

/// Otherwise a proxy on another machine would be taken for the caller of all its requests.
pub(super) fn require_trust(written: &Written) -> Result<()> {
    let has_proxies = entries(&written.trusted_proxies)
        .iter()
        .any(|it| !it.as_str().is_empty());
    let has_hops = (written.trusted_hops.iter()).any(|it| it.as_str().parse::<f64>() != Ok(0.0));
    match &written.listen {
        Some(listen) if !has_proxies && !has_hops => Err(listen.fault(
            "listen is not on loopback, so say whom to trust, or all callers would share their \
             proxy's count: set trusted_proxies to the proxies' networks, like [\"10.0.0.0/8\"], or \
             trusted_hops = 1 if nothing but one proxy can reach this port",
        )),
        _ => Ok(()),
    }
}
