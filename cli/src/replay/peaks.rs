//! Each caller's most requests within any second, minute and hour.

use std::collections::VecDeque;
use std::fmt::{self, Display};

use foldhash::HashMap;
use serde::Serialize;

use super::callers::{CallerId, Callers};
use crate::output::{Table, bar, number};

const HOUR_MS: u64 = 3_600_000;
const WINDOWS: [(&str, u64); 3] = [("second", 1000), ("minute", 60_000), ("hour", HOUR_MS)];

/// A window with this many entries merges the hits that fall in one such part of it. That bounds
/// its size. A merged hit is forgotten up to one part late, so a peak may be high but never low.
const PARTS: u64 = 60;

#[derive(Default)]
struct Window {
    /// The time of each entry's latest hit, and the number of its hits.
    entries: VecDeque<(u64, u64)>,
    hits: u64,
}

impl Window {
    /// Returns the hits that the window then holds.
    fn add(&mut self, now_ms: u64, length_ms: u64) -> u64 {
        while let Some(&(time_ms, hits)) = self.entries.front()
            && time_ms + length_ms <= now_ms
        {
            self.entries.pop_front();
            self.hits -= hits;
        }
        let is_full = self.entries.len() as u64 >= PARTS;
        let part = |time_ms| time_ms * PARTS / length_ms;
        match self.entries.back_mut() {
            Some(last) if last.0 == now_ms || (is_full && part(last.0) == part(now_ms)) => {
                *last = (now_ms, last.1 + 1);
            }
            _ => self.entries.push_back((now_ms, 1)),
        }
        self.hits += 1;
        self.hits
    }
}

#[derive(Default)]
pub struct Peaks {
    /// For each of the windows, the peak of each caller.
    peaks: [Vec<u64>; 3],
    /// The windows of the callers of the last hour or two.
    active: HashMap<CallerId, [Window; 3]>,
    swept_ms: u64,
}

impl Peaks {
    pub fn add(&mut self, now_ms: u64, caller: CallerId) {
        if now_ms >= self.swept_ms + HOUR_MS {
            let is_recent = |&(time_ms, _): &(u64, u64)| time_ms + HOUR_MS > now_ms;
            (self.active).retain(|_, [.., hour]| hour.entries.back().is_some_and(is_recent));
            self.swept_ms = now_ms;
        }
        let windows = self.active.entry(caller).or_default();
        for (index, (_, length_ms)) in WINDOWS.into_iter().enumerate() {
            let peak = super::slot(&mut self.peaks[index], caller);
            *peak = windows[index].add(now_ms, length_ms).max(*peak);
        }
    }

    pub fn report(self, callers: &Callers, top: usize) -> Vec<Distribution> {
        let each = WINDOWS.into_iter().zip(self.peaks);
        each.map(|((per, _), peaks)| Distribution::of(per, peaks, callers, top))
            .collect()
    }
}

/// How the callers' peaks in one window are spread.
#[derive(Serialize)]
pub struct Distribution {
    per: &'static str,
    p50: u64,
    p90: u64,
    p99: u64,
    p999: u64,
    max: u64,
    histogram: Vec<Bin>,
    highest: Vec<Peak>,
}

#[derive(Serialize)]
struct Bin {
    from: u64,
    to: u64,
    callers: u64,
}

#[derive(Serialize)]
struct Peak {
    caller: String,
    peak: u64,
}

impl Distribution {
    /// There is at least one peak.
    fn of(per: &'static str, mut peaks: Vec<u64>, callers: &Callers, top: usize) -> Self {
        let highest = (callers.highest(&peaks, top).into_iter())
            .map(|(id, caller)| Peak {
                caller,
                peak: peaks[id as usize],
            })
            .collect();
        peaks.sort_unstable();
        let per_mille = |rank: usize| peaks[(peaks.len() * rank).div_ceil(1000) - 1];
        Self {
            per,
            p50: per_mille(500),
            p90: per_mille(900),
            p99: per_mille(990),
            p999: per_mille(999),
            max: per_mille(1000),
            histogram: histogram(&peaks),
            highest,
        }
    }
}

/// The bins end at 1, 2, 5, 10, 20 and so on, as limits tend to.
fn histogram(mut sorted: &[u64]) -> Vec<Bin> {
    let mut ends = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
    let (mut bins, mut from) = (Vec::new(), 1);
    while let (false, Some(to)) = (sorted.is_empty(), ends.next()) {
        let within = sorted.partition_point(|&peak| peak <= to);
        if within > 0 || !bins.is_empty() {
            let callers = within as u64;
            bins.push(Bin { from, to, callers });
        }
        (sorted, from) = (&sorted[within..], to + 1);
    }
    bins
}

pub fn write_tables(f: &mut fmt::Formatter<'_>, distributions: &[Distribution]) -> fmt::Result {
    let mut table = Table::new(&["PEAK PER", ">50%", ">90%", ">99%", ">99.9%", ">MAX", "BY"]);
    for each in distributions {
        let figures = [each.p50, each.p90, each.p99, each.p999, each.max].map(number);
        let caller = each.highest.first().map_or("", |peak| &peak.caller);
        table.row(
            [each.per.into()]
                .into_iter()
                .chain(figures)
                .chain([caller.into()]),
        );
    }
    write!(f, "\n{table}")?;
    (distributions.iter()).try_for_each(|each| write!(f, "\n{each}"))
}

impl Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = format!("PEAK PER {}", self.per.to_uppercase());
        let mut table = Table::new(&[&heading, ">CALLERS", ""]);
        let most = self.histogram.iter().map(|bin| bin.callers).max();
        for &Bin { from, to, callers } in &self.histogram {
            let range = match from == to {
                true => from.to_string(),
                false => format!("{} to {}", number(from), number(to)),
            };
            table.row([range, number(callers), bar(callers, most.unwrap_or(1))]);
        }
        table.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_exact_while_small_and_never_low_or_large() {
        let mut random = fastrand::Rng::with_seed(7);
        for longest_gap in [3, 40, 700, 2500, 90_000] {
            let (mut window, mut times, mut now) = (Window::default(), Vec::new(), 0);
            let mut has_been_full = false;
            for _ in 0..50_000 {
                now += random.u64(0..longest_gap);
                times.push(now);
                let within = |length| times.len() - times.partition_point(|t| t + length <= now);
                let (exact, ample) = (within(60_000) as u64, within(61_000) as u64);
                has_been_full |= exact > PARTS;
                let counted = window.add(now, 60_000);
                assert!((exact..=if has_been_full { ample } else { exact }).contains(&counted));
                assert!(window.entries.len() as u64 <= 2 * PARTS + 1);
            }
        }
    }
}
