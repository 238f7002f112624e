//! What JavaScript keeps of a request or a call, and what it is told of a decision.

use rl_client_core::guard::Client;
use rl_client_core::{Decision, HeaderChange, Origin, Record};

use crate::wire::Writer;

const MOST_RECENT: usize = 256;

/// The client that the last guard found, and the charges.
pub type Contents = (Option<Client>, Record);

/// Reads and writes records. Their bytes begin with a serial number, by which the latest are found
/// here: decoding one parses its rules again, which costs more than a hit.
pub struct Records {
    serial: u64,
    recent: Vec<Option<(u64, Contents)>>,
}

impl Default for Records {
    fn default() -> Self {
        Self {
            serial: 0,
            recent: vec![None; MOST_RECENT],
        }
    }
}

impl Records {
    /// There are no bytes before a request's first guard.
    pub fn get(&mut self, bytes: Option<&[u8]>) -> Option<&Contents> {
        self.load(bytes?).as_ref().map(|(_, contents)| contents)
    }

    pub fn take(&mut self, bytes: Option<&[u8]>) -> Contents {
        let found = bytes.and_then(|bytes| self.load(bytes).take());
        found.unwrap_or_default().1
    }

    pub fn write(&mut self, out: &mut Writer, contents: Contents) {
        self.serial += 1;
        out.bytes_by(|bytes| {
            bytes.extend(self.serial.to_le_bytes());
            let all = postcard::to_extend(&contents, std::mem::take(bytes));
            *bytes = all.expect("a record can be written");
        });
        self.recent[self.serial as usize % MOST_RECENT] = Some((self.serial, contents));
    }

    fn load(&mut self, bytes: &[u8]) -> &mut Option<(u64, Contents)> {
        let (serial, rest) = bytes.split_first_chunk().expect("a record has a number");
        let serial = u64::from_le_bytes(*serial);
        let place = &mut self.recent[serial as usize % MOST_RECENT];
        if place.as_ref().is_none_or(|(it, _)| *it != serial) {
            let contents = postcard::from_bytes(rest).expect("a record is this module's own");
            *place = Some((serial, contents));
        }
        place
    }
}

/// What `Decision`'s constructor reads, after the number of verdicts.
pub fn write_decision(out: &mut Writer, decision: &Decision) {
    out.list(decision.verdicts(), |out, verdict| {
        // The rule of the ban list is none of the guard's.
        let position =
            (verdict.origin != Origin::Listed).then_some(verdict.charge.position() as u64);
        let figures = &verdict.figures;
        out.maybe_number(position).number(figures.allowed);
        out.number(figures.remaining);
        out.maybe_number(figures.retry_after_ms);
        out.maybe_number(figures.reset_after_ms);
        out.number(figures.limit).bytes(verdict.origin.as_str());
    });
    if let Some(tightest) = decision.tightest_index() {
        out.index(tightest).number(decision.allowed());
        out.maybe_number(decision.retry_after_ms());
        out.number(decision.degraded());
    }
}

/// Each name, with its value or with none to remove it.
pub fn write_headers(out: &mut Writer, change: &HeaderChange) {
    out.list(change.names, |out, name| {
        let line = change.lines.iter().find(|(it, _)| it == name);
        let index = rl_client_core::Headers::NAMES
            .iter()
            .position(|it| it == name);
        out.index(index.unwrap_or_default());
        out.maybe_bytes(line.map(|(_, value)| value));
    });
}
