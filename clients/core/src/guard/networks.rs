//! Lists of networks, as settings give them.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use crate::{Error, Result, setting};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    /// Adds an address, a network, or several of them between commas.
    pub fn add(&mut self, setting: &str, text: &str) -> Result<()> {
        for entry in setting::items(text) {
            self.0.push(parse_network(entry).ok_or_else(|| {
                let entry: String = entry.chars().take(60).collect();
                Error::invalid(format_args!(
                    "`{setting}` has a bad network, {entry:?}: write one like 10.0.0.0/8 or 192.0.2.1"
                ))
            })?);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.0.iter().any(|network| network.contains(&address))
    }
}

/// A network, or one address. `None` also for a network with bits set beyond its prefix.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let single = || text.parse::<IpAddr>().ok().map(IpNet::from);
    let network = text.parse::<IpNet>().ok().or_else(single)?;
    // 10.1.2.3/8 may mean the host or the network, and guessing wrong trusts millions of peers.
    if network != network.trunc() {
        return None;
    }
    // Mapped addresses are compared as IPv4, so a mapped network has to be too.
    match (network, network.addr().to_canonical()) {
        (IpNet::V6(mapped), IpAddr::V4(address)) => {
            let length = mapped.prefix_len().checked_sub(96)?;
            Ipv4Net::new(address, length).ok().map(IpNet::V4)
        }
        _ => Some(network),
    }
}
