//! The part of `Traffic` that uses policies: hits in every mode, and the operators' commands.

use fastrand::Rng;
use redis::Value;

use super::seconds;

#[derive(Default)]
pub struct PolicyTraffic {
    /// The command, keys and policies of recent hits, each with its receipt.
    hits: Vec<(String, String)>,
}

impl PolicyTraffic {
    pub fn line(&mut self, random: &mut Rng, windows: [i64; 2], now: i64) -> String {
        let (key, now) = (format!("{{t}}:policy:{}", random.u8(..4)), seconds(now));
        let term = seconds(random.choice([0, windows[1]]).unwrap());
        let cost = random.choice([0, 1, 1, 1, 1, 2, 9, 300]).unwrap();
        let (call, mode) = match random.u8(..100) {
            0..4 => return format!("RL.USAGE {key} NOW {now}"),
            4..7 => {
                let (rule, limit) = (rule(random, windows), random.choice([0, 9, 5000]).unwrap());
                return format!("RL.OVERRIDE {key} '{rule}' {limit} {term} NOW {now}");
            }
            7 => {
                return format!(
                    "RL.BAN {key} {} NOW {now}",
                    seconds(random.i64(0..=windows[0] / 20))
                );
            }
            8..11 => return format!("RL.RESET {key} {}", policy(random, windows)),
            11 if random.bool() => return format!("RL.RESET {key}"),
            12..32 if !self.hits.is_empty() => {
                let (call, receipt) = self.hits.swap_remove(random.usize(..self.hits.len()));
                let mode = random
                    .choice(["SETTLE", "SETTLE", "RENEW", "RELEASE"])
                    .unwrap();
                (call, format!("{mode} {receipt}"))
            }
            32..50 => {
                let [first, second] = [(); 2].map(|()| policy(random, windows));
                let mode = random.choice(["", "", "", "PEEK", "FORCE"]).unwrap();
                (
                    format!("RL.MHIT {key} {first} {{t}}:policy:all {second}"),
                    mode.into(),
                )
            }
            _ => {
                let wait = format!("WAIT {}", seconds(windows[0] / 10 + 1));
                let mode = random.choice(["", "", "", "PEEK", "FORCE", &wait]).unwrap();
                (
                    format!("RL.HIT {key} {}", policy(random, windows)),
                    mode.into(),
                )
            }
        };
        let each = random.choice(["", "EACH"]).unwrap();
        let words = format!("COST {cost} NOW {now} {each} {mode}");
        match call.starts_with("RL.MHIT") {
            true => format!("{call} '{words}'"),
            false => format!("{call} {words}"),
        }
    }

    /// Keeps the receipt in the reply to `line`, if there is one, for a later call.
    pub fn hear(&mut self, line: &str, reply: &Value) {
        if let (Some(receipt), Some((call, _))) = (receipt(reply), line.split_once("COST")) {
            // The words of RL.MHIT begin with a quote.
            let call = call.strip_suffix('\'').unwrap_or(call);
            self.hits.push((call.into(), receipt));
            self.hits.drain(..self.hits.len().saturating_sub(50));
        }
    }
}

/// That of an allowed hit with `EACH`.
pub fn receipt(reply: &Value) -> Option<String> {
    match reply.as_sequence()?.first()? {
        Value::BulkString(text) if text != b"-" => String::from_utf8(text.clone()).ok(),
        _ => None,
    }
}

/// Its last rule outlasts the others, so that no key is ever about to expire.
fn policy(random: &mut Rng, windows: [i64; 2]) -> String {
    let mut rules: Vec<_> = (0..random.u8(..5)).map(|_| rule(random, windows)).collect();
    rules.sort();
    rules.dedup();
    rules.push(format!("1000000000/{}ms", 30 * windows[1]));
    format!("'{}'", rules.join("; "))
}

fn rule(random: &mut Rng, [short, long]: [i64; 2]) -> String {
    match random.u8(..8) {
        0 => format!("300/{short}ms ban {}ms to {short}ms", short / 20 + 1),
        1 => format!("log=1000000/{long}ms"),
        2 => format!("2000/{short}ms slide"),
        3 => format!("2000/{short}ms burst 400"),
        4 => format!("paid=9000/{long}ms quota"),
        5 => format!("20 concurrent lease {short}ms"),
        6 => format!("30/{short}ms shadow"),
        _ => format!(
            "50/{short}ms on GET/{}",
            "route".repeat(random.usize(1..30))
        ),
    }
}
