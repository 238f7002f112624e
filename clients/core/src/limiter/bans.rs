//! A process's copy of the ban list.

use std::net::IpAddr;

use super::{Limiter, Now};
use crate::ban_list::{self, BanList, FOREVER, LONGEST, STAMP};
use crate::guard::{Treatment, Visit};
use crate::{
    Charge, Command, DEFAULT_IPV6_PREFIX, Decision, Identity, Notice, Origin, Reply, Rule, Verdict,
};

/// A copy of this age is read again.
const FRESH_MS: u64 = 1000;
/// The pause after Redis has refused to give the list.
const REFUSED_MS: u64 = 10_000;

pub(super) struct Bans {
    list: BanList,
    stamp: Vec<u8>,
    fresh_until_ms: u64,
    /// Whether a request has found the copy stale.
    is_due: bool,
    has_told: bool,
    /// What a refusal names as its rule.
    rule: Rule,
}

impl Default for Bans {
    fn default() -> Self {
        Self {
            list: BanList::default(),
            stamp: Vec::new(),
            fresh_until_ms: 0,
            is_due: false,
            has_told: false,
            rule: Rule::new("banned=0/second").expect("this is a rule"),
        }
    }
}

impl Bans {
    pub fn is_due(&self) -> bool {
        self.is_due
    }
}

impl Limiter {
    /// The refusal of a request whose address is on the ban list. It sends nothing and doesn't wait.
    pub fn listed(&mut self, visit: &Visit, now: Now) -> Option<Decision> {
        let is_open = matches!(visit.treatment, Treatment::Open | Treatment::Allowed);
        self.refresh_ban_list(now);
        self.listed_address(visit.client.ip.filter(|_| !is_open)?, now)
    }

    /// The same for an address that no guard has found.
    pub fn listed_address(&mut self, address: IpAddr, now: Now) -> Option<Decision> {
        self.refresh_ban_list(now);
        if self.bans.list.is_empty() {
            return None;
        }
        let server_ms = self.server_ms(now);
        let end_ms = self.bans.list.end_of(address, server_ms)?;
        let identity = Identity::address(address, DEFAULT_IPV6_PREFIX);
        let charge = Charge::new(identity, self.bans.rule.clone(), None);
        let mut verdict = Verdict::unasked(charge, Origin::Listed, server_ms);
        let left_ms = (end_ms != FOREVER).then(|| end_ms - server_ms);
        let figures = &mut verdict.figures;
        (figures.retry_after_ms, figures.reset_after_ms) = (left_ms, left_ms);
        figures.ban_ms = end_ms - server_ms;
        Some(Decision::new(vec![verdict]))
    }

    /// Has [`background`](Self::background) read the list, if the copy is over a second old. Each
    /// request does this, and a client may do it before the first one comes.
    pub fn refresh_ban_list(&mut self, now: Now) {
        self.bans.is_due |= !self.is_in_memory && now.steady_ms >= self.bans.fresh_until_ms;
    }

    pub(super) fn ask_for_stamp(&mut self, now: Now) -> Command {
        (self.bans.is_due, self.bans.fresh_until_ms) = (false, now.steady_ms + FRESH_MS);
        self.read_ban_list(STAMP)
    }

    /// Gives the command for the whole list, if that has changed.
    pub(super) fn take_stamp(&mut self, reply: &Reply, now: Now) -> Option<Command> {
        match reply {
            Reply::Bytes(stamp) if **stamp == *self.bans.stamp => None,
            Reply::Bytes(stamp) if !stamp.is_empty() => Some(self.read_ban_list(LONGEST)),
            _ => {
                self.take_ban_list(reply, now);
                None
            }
        }
    }

    /// The copy stays as it is unless the reply is a whole list.
    pub(super) fn take_ban_list(&mut self, reply: &Reply, now: Now) {
        let lasting = ["NOPERM", "WRONGTYPE", "ERR unknown"];
        let is_lasting = |error: &str| lasting.iter().any(|it| error.starts_with(it));
        let cause = match reply {
            Reply::Bytes(bytes) => match BanList::read(bytes) {
                Ok(list) => {
                    (self.bans.list, self.bans.stamp) =
                        (list, bytes[..STAMP.min(bytes.len())].into());
                    return;
                }
                Err(error) => error.to_string(),
            },
            Reply::Error(error) if is_lasting(error) => error.to_string(),
            _ => return,
        };
        self.bans.fresh_until_ms = now.steady_ms + REFUSED_MS;
        if !std::mem::replace(&mut self.bans.has_told, true) {
            let key = ban_list::key(&self.prefix);
            self.notify(Notice::warning(format!(
                "The ban list can't be read, so a banned address is stopped only by rules that \
                 count by address. Redis's user needs +getrange for the key {key}. The cause: {cause}"
            )));
        }
    }

    fn read_ban_list(&self, bytes: usize) -> Command {
        let (key, last) = (ban_list::key(&self.prefix), (bytes - 1).to_string());
        Command::new(&[b"GETRANGE", key.as_bytes(), b"0", last.as_bytes()]).in_background()
    }
}
