//! Timed calls with the core's replies: some written for the corners of the contract, some random.

use fastrand::Rng;
use rl_core::memory::{MemoryStore, Reply};
use serde_json::{Value, json};

/// Thursday, 15 January 2026, 12:00 UTC.
const START: u64 = 1_768_478_400_000;

/// A line is the seconds since the start, then the arguments between bars.
const WRITTEN: [(&str, &str); 8] = [
    (
        "rules that share a count, and rules that do not",
        "0 HIT|k|100/minute|COST|5
         0 HIT|k|5/minute ban 15m
         1 HIT|k|100 per 60s
         1 HIT|k|100/minute on a; 100/minute shadow; 100/minute slide|EACH
         2 HIT|k|api=100/minute|COST|api=70
         2 HIT|k|api=500/minute
         2 HIT|k|api=500/minute limit 71
         3 USAGE|k
         3 RESET|k|100/minute; api=1/m
         3 USAGE|k
         3 RESET|k
         3 USAGE|k",
    ),
    (
        "a bucket whose limit changes",
        "0 HIT|k|b=100/10m bucket|COST|100
         60 HIT|k|b=10/10m bucket
         60 HIT|k|b=10/10m burst 100
         60 HIT|k|b=1000/10m bucket
         61 USAGE|k
         61 HIT|k|b=0/10m bucket
         61 HIT|k|b=0/10m bucket|FORCE
         61 HIT|k|b=1/10m bucket|COST|60000|FORCE",
    ),
    (
        "overrides of a bucket",
        "0 HIT|k|10/10s bucket|COST|10
         2 OVERRIDE|k|10/10s bucket|0|5
         3 HIT|k|10/10s bucket|COST|5
         3 HIT|k|10/10s bucket|FORCE
         3 USAGE|k
         8 HIT|k|10/10s bucket
         8 OVERRIDE|k|10/10s bucket|20|1
         8.5 HIT|k|10/10s bucket|COST|20
         8.5 HIT|k|10/10s burst 10
         11 USAGE|k
         11 OVERRIDE|k|1/day burst 300|0|60
         11 HIT|k|1/day burst 300|WAIT|60",
    ),
    (
        "a clock that steps back",
        "100 HIT|k|2/10s; 2/10s slide; 2/10s bucket; 2/10s quota; 2 concurrent|EACH
         70 HIT|k|2/10s; 2/10s slide; 2/10s bucket; 2/10s quota; 2 concurrent|EACH
         50 HIT|k|2/10s ban 1m; 2/10s slide; 2/10s bucket; 2/10s quota; 2 concurrent|EACH
         29 HIT|k|2/10s; 2/10s slide; 2/10s bucket; 2/10s quota; 2 concurrent|EACH
         29 HIT|k|2/10s; 2/10s slide; 2/10s bucket; 2/10s quota; 2 concurrent|EACH|COST|0|SETTLE|$0
         29 HIT|k|2/10s; 2/10s slide; 2/10s bucket; 2/10s quota; 2 concurrent|EACH|RENEW|$0",
    ),
    (
        "calendars",
        "0 HIT|k|9/day quota; 9/week quota; 9/2w quota; 9/3d quota; 9/7h quota|EACH
         0 HIT|k|9/month quota; 9/3mo quota; 9/5mo quota; 9/year quota|EACH
         0 HIT|k|9/day quota in Asia/Tokyo; 9/2w quota in -03:30; 9/3d quota in +14:00|EACH
         1393199 HIT|k|9/month quota in Asia/Tokyo
         1393200 HIT|k|9/month quota in Asia/Tokyo
         4467600 HIT|k|9/day quota in America/New_York
         6868800 HIT|k|9/day quota in America/Santiago
         20120400 HIT|k|9/day quota in America/Santiago
         20190000 HIT|k|9/day quota in America/Santiago
         24998400 HIT|k|9/day quota in America/Havana",
    ),
    (
        "renewal dates",
        "0 HIT|k|p=9/month quota until 1769817600
         1339199 HIT|k|p=9/month quota until 1772236800
         1339200 HIT|k|p=9/month quota until 1769817600
         3758400 HIT|k|p=9/month quota until 1769817600
         3758401 HIT|k|p=9/month quota until 1772300000
         3821600 HIT|k|p=9/month quota until 1772300000
         3821600 HIT|k|9/day quota in Europe/Paris until 1750000000; 9/5m quota until 7|EACH
         3821600 HIT|k|9/day quota until 1900000000",
    ),
    (
        "bad calls",
        "0 HIT|k|a=5/m; s=1 concurrent|EACH
         0 HIT|k|a=5/m; s=1 concurrent|COST|b=1
         0 HIT|k|a=5/m; s=1 concurrent|COST|s=1
         0 HIT|k|a=5/m; s=1 concurrent|COST|1.5
         0 HIT|k|a=5/m; s=1 concurrent|SETTLE|$0
         0 HIT|k|a=5/m|COST|0|SETTLE|$0
         0 HIT|j|a=5/m; s=1 concurrent|RELEASE|$0
         0 HIT|k|a=5/m; s=1 concurrent|RELEASE|nonsense
         0 HIT|k|a=5/m; s=1 concurrent|COST|9007199254740991|FORCE
         0 MHIT|k|1/s|k|2/s|
         0 OVERRIDE|k|1/s; 2/s|5|60
         0 OVERRIDE|k|1 concurrent|65537|60
         0 BAN|k|-1
         0 USAGE|k",
    ),
    (
        "settling a bucket",
        "0 HIT|k|10/10s burst 100|COST|30|EACH
         1 HIT|k|10/10s burst 100|COST|20|EACH
         2 HIT|k|10/10s burst 100|COST|40|EACH
         10 HIT|k|10/10s burst 100|COST|0|SETTLE|$0
         11 HIT|k|10/10s burst 100|COST|1|SETTLE|$2
         15.5 HIT|k|10/10s burst 100|COST|0|SETTLE|$1",
    ),
];

const RULES: [&str; 16] = [
    "3/10s",
    "t=20/20s",
    "2/5s ban 8s",
    "6/10s slide",
    "t=25/15s slide ban 3s",
    "4/8s bucket",
    "t=12/7s burst 20",
    "1/s burst 1",
    "5/20s quota",
    "t=30/m quota cost 2 on a",
    "3 concurrent lease 6s",
    "2 concurrent lease 20s ban 2s",
    "1 concurrent lease 5s shadow",
    "2/10s shadow",
    "t=9/9s bucket shadow",
    "n=4/10s limit 5",
];

struct History {
    store: MemoryStore,
    steps: Vec<Value>,
    /// By step.
    receipts: Vec<Option<String>>,
}

impl History {
    fn new() -> Self {
        Self {
            store: MemoryStore::new(usize::MAX),
            steps: Vec::new(),
            receipts: Vec::new(),
        }
    }

    /// Returns the name of the call's receipt, if it has one.
    fn call(&mut self, now: u64, line: &str) -> Option<String> {
        let line = format!("RL.{line}");
        let real = match line.rsplit_once('$') {
            Some((start, step)) => {
                format!(
                    "{start}{}",
                    self.receipts[step.parse::<usize>().unwrap()]
                        .as_ref()
                        .unwrap()
                )
            }
            None => line.clone(),
        };
        let name = format!("${}", self.steps.len());
        let mut reply = match self.store.call(&Vec::from_iter(real.split('|')), now) {
            Ok(reply) => to_json(reply),
            Err(error) => json!({"error": error.cause()}),
        };
        let receipt = reply[0]
            .as_str()
            .filter(|&text| text != "-")
            .map(str::to_owned);
        if receipt.is_some() {
            reply[0] = json!(name);
        }
        self.steps
            .push(json!([now, Vec::from_iter(line.split('|')), reply]));
        self.receipts.push(receipt.clone());
        receipt.and(Some(name))
    }
}

fn to_json(reply: Reply) -> Value {
    match reply {
        Reply::Ok => json!("OK"),
        Reply::Integer(number) => json!(number),
        Reply::Bytes(bytes) => json!(String::from_utf8(bytes).unwrap()),
        Reply::Array(items) => items.into_iter().map(to_json).collect(),
    }
}

fn written(script: &str) -> Vec<Value> {
    let mut history = History::new();
    for line in script.lines() {
        let (seconds, call) = line.trim().split_once(' ').unwrap();
        history.call(
            START + (seconds.parse::<f64>().unwrap() * 1000.0) as u64,
            call,
        );
    }
    history.steps
}

fn random(seed: u64) -> Vec<Value> {
    let mut rng = Rng::with_seed(seed);
    let mut rules = RULES;
    rules.rotate_left(seed as usize % RULES.len());
    rng.shuffle(&mut rules[1..]);
    let rules = &rules[..rng.usize(1..=3)];
    let policy = rules.join("; ");
    let (mut history, mut now) = (History::new(), START);
    // Each is a call's start, the separator of its options, and its receipt.
    let (mut unsettled, mut holding) = (Vec::new(), Vec::new());
    while history.steps.len() < 60 {
        now += rng.choice([0, 0, 1, 1, 3, 12]).unwrap() * rng.u64(0..1000);
        let (start, gap) = match rng.u8(0..8) {
            0 => (format!("MHIT|k|{policy}|all|9/10s|"), " "),
            _ => (format!("HIT|k|{policy}|"), "|"),
        };
        let name = if policy.contains("t=") && rng.bool() {
            "t="
        } else {
            ""
        };
        let cost = format!("COST {name}{}", rng.choice([0, 1, 1, 1, 2, 3, 7]).unwrap());
        let (rule, seconds) = (rng.choice(rules).unwrap(), rng.choice([0, 2, 9]).unwrap());
        let each = if rng.u8(0..4) == 0 { "" } else { "EACH " };
        let mut hit = |start: &str, gap, words: String| {
            history.call(now, &format!("{start}{}", words.replace(' ', gap)))
        };
        let mode = match rng.u8(0..40) {
            0..3 => "PEEK ".into(),
            3..5 => "FORCE ".into(),
            5..11 if gap == "|" => format!("WAIT {seconds} "),
            11..16 if !unsettled.is_empty() => {
                let (start, gap, receipt): (String, _, _) =
                    unsettled.remove(rng.usize(..unsettled.len()));
                hit(&start, gap, format!("{each}{cost} SETTLE {receipt}"));
                continue;
            }
            16..21 if policy.contains("concurrent") && !holding.is_empty() => {
                let recent = holding.len().saturating_sub(3)..holding.len();
                let (start, gap, receipt): &(String, &str, String) = &holding[rng.usize(recent)];
                let mode = rng.choice(["RENEW", "RELEASE"]).unwrap();
                hit(start, gap, format!("{each}{mode} {receipt}"));
                continue;
            }
            kind @ 21..28 => {
                let limit = rng.choice([0, 1, 30]).unwrap();
                let line = match kind {
                    21 | 22 => format!("OVERRIDE|k|{rule}|{limit}|{seconds}"),
                    23 => format!("BAN|k|{}", seconds / 3),
                    24 => format!(
                        "RESET|k{}",
                        if rng.bool() {
                            format!("|{rule}")
                        } else {
                            "".into()
                        }
                    ),
                    _ => "USAGE|k".into(),
                };
                history.call(now, &line);
                continue;
            }
            _ => String::new(),
        };
        if let Some(receipt) = hit(&start, gap, format!("{each}{mode}{cost}")) {
            unsettled.push((start.clone(), gap, receipt.clone()));
            holding.push((start, gap, receipt));
        }
    }
    history.steps
}

pub fn all() -> Vec<(String, Vec<Value>)> {
    let written = WRITTEN.map(|(name, script)| (name.to_owned(), written(script)));
    let random = (0..32).map(|seed| (format!("random {seed}"), random(seed)));
    written.into_iter().chain(random).collect()
}
