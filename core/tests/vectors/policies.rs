//! Policies as people type them, each with its clean spelling or the cause of its refusal.

use rl_core::policy::{Algorithm, Policy, Rule};
use serde_json::{Value, json};

const GOOD: &str = "
100/minute                              => 100/minute
100 per minute                          => 100/minute
100 PER 60s                             => 100/minute
100perminute                            => 100/minute
1000 / 2 Hours                          => 1000/2h
7 per 3 Secs                            => 7/3s
100.0/60.0s                             => 100/minute
007/s LOG                               => 7/second
1/0.5s                                  => 1/500ms
1/1.50 hrs                              => 1/90m
1/ms                                    => 1/millisecond
3/5min                                  => 3/5m
0/day                                   => 0/day
2/7d                                    => 2/week
2/366d                                  => 2/366d
10/month                                => 10/30d
10/year slide                           => 10/365d slide
9007199254740991/h                      => 9007199254740991/hour
10/month quota                          => 10/month quota
10/30d quota                            => 10/30d quota
10/3.0 months Quota                     => 10/3mo quota
10/12mo quota                           => 10/year quota
10/yr quota                             => 10/year quota
10/day quota in asia/tokyo              => 10/day quota in Asia/Tokyo
10/day IN +09:00 quota                  => 10/day quota in +09:00
10/48h quota in -03:30                  => 10/2d quota in -03:30
10/day quota in utc                     => 10/day quota
10/day quota in +00:00                  => 10/day quota
10/month quota until 1769817600         => 10/month quota until 1769817600
10/h until 1.7698176002504e9 quota      => 10/hour quota until 1769817600.25
10/s bucket                             => 10/second bucket
10/s Burst 1                            => 10/second bucket burst 1
10/s burst 20.0 bucket                  => 10/second bucket burst 20
1/day burst 366                         => 1/day bucket burst 366
0/s burst 5                             => 0/second bucket burst 5
100/m cost 0 limit 5e2                  => 100/minute limit 500 cost 0
5/m ban 15m                             => 5/minute ban 15m
5/m BAN 1.5 Hours                       => 5/minute ban 90m
5/m ban 1 month                         => 5/minute ban 30d
5/m on POST/login                       => 5/minute on POST/login
5/m shadow ON shadow                    => 5/minute on shadow shadow
api=100/minute                          => api=100/minute
api = 500/minute                        => api=500/minute
API=500/minute                          => API=500/minute
clé=1/s on GET/é/{id}                   => clé=1/second on GET/é/{id}
5\u{a0}/\ts\u{2003}slide                => 5/second slide
5 concurrent                            => 5 concurrent
5.0Concurrent lease 60s                 => 5 concurrent
0 concurrent                            => 0 concurrent
s=65536 concurrent lease 5m ban 1s      => s=65536 concurrent lease 5m ban 1s
2 concurrent limit 9 on a shadow        => 2 concurrent limit 9 on a shadow
100/hour;1000/day                       => 100/hour; 1000/day
2000/month,30/second                    => 2000/30d; 30/second
;1/s;;2/s, ;                            => 1/second; 2/second
1/s burst 5, 2/s                        => 1/second bucket burst 5; 2/second
t=1/s; t=1/m; t=1/s slide; t=1/s shadow => t=1/second; t=1/minute; t=1/second slide; t=1/second shadow
";

const BAD: &str = "
;, ;                        => empty
100                         => 100/minute
minute                      => 100/minute
/minute                     => 100/minute
100 minute                  => 100/minute
-1/minute                   => 100/minute
1e3/day                     => 100/minute
ten/minute                  => 100/minute
５/minute                   => 100/minute
5 concurrently              => 5 concurrent
100/                        => unit is missing
100/60                      => unit is missing
100/fortnight               => unknown unit
10/mss                      => unknown unit
100/-1s                     => unknown unit
0.5/s                       => 1/2s
1.000/day                   => whole number
5r/s                        => 5/s
1,000/day                   => comma
1/s burst 5,2/m             => comma
100/0s                      => 1 ms to 366 days
1/0.5ms                     => 1 ms to 366 days
1/367d                      => 1 ms to 366 days
1/1.s                       => 1 ms to 366 days
1/.5s                       => 1 ms to 366 days
1/13 months                 => 1 ms to 366 days
1/2 years                   => 1 ms to 366 days
1/0.5 months                => whole count
9007199254740992/h          => 2^53
1/s 2/m                     => unknown setting
1/s leaky                   => unknown setting
1/s log slide               => twice
1/s shadow shadow           => twice
1/s cost 1 cost 1           => twice
1/s on a on b               => twice
1/s cost                    => whole number
1/s cost 1.5                => whole number
1/s limit -1                => whole number
1/s burst 0                 => at least 1
1/s log burst 5             => only to a bucket
1/day burst 367             => 366 days
9/day burst 367 limit 1     => 366 days
1/s ban 900                 => a count and a unit
1/s ban hour                => a count and a unit
1/s ban 0s                  => 1 ms to 366 days
1/s ban 1m shadow           => shadow
1/s lease 1m                => only to a concurrent
1/day in Asia/Tokyo         => only to a quota
1/day until 5               => only to a quota
1/h quota in Asia/Tokyo     => whole days
1/day quota in Mars/Olympus => unknown time zone
1/day quota in +9           => unknown time zone
1/day quota in +24:00       => unknown time zone
1/day quota in ../UTC       => unknown time zone
1/day quota until 1e12      => milliseconds
1/s on                      => scope
1/s on a=b                  => name
=1/s                        => name
a b=1/s                     => name
a=b=1/s                     => name
65537 concurrent            => 65536
1 concurrent limit 65537    => 65536
1 concurrent bucket         => no algorithm
1 concurrent burst 2        => only to a bucket
1 concurrent cost 2         => no cost
100/minute; 100 per 60s     => twice
a=1/s; a=2/s ban 1m         => twice
1/y quota; 1/12mo quota     => twice
";

fn pairs(table: &str) -> impl Iterator<Item = (String, String)> {
    let pair = |(text, other): (&str, &str)| (text.trim().into(), other.trim().into());
    table
        .lines()
        .filter_map(move |line| line.split_once("=>").map(pair))
}

fn rules(count: usize) -> String {
    let rules: Vec<_> = (1..=count).map(|limit| format!("{limit}/second")).collect();
    rules.join("; ")
}

pub fn good() -> Vec<Value> {
    let longest = format!("{}=1/second on {}", "é".repeat(32), "s".repeat(256));
    let as_they_are = [rules(32), longest].map(|text| (text.clone(), text));
    let vector = |(text, clean): (String, String)| {
        let policy = Policy::parse(&text).unwrap();
        assert_eq!(policy.to_string(), clean);
        let ids = |policy: &Policy| Vec::from_iter(policy.rules().iter().map(Rule::id));
        assert_eq!(ids(&Policy::parse(&clean).unwrap()), ids(&policy));
        let rules: Vec<_> = policy.rules().iter().map(fields).collect();
        json!({"policy": text, "text": clean, "rules": rules})
    };
    pairs(GOOD).chain(as_they_are).map(vector).collect()
}

pub fn bad() -> Vec<Value> {
    let too_long = [
        (String::new(), "empty"),
        (rules(33), "32 rules"),
        (format!("{}n=1/s", "é".repeat(32)), "64 bytes"),
        (format!("1/s on {}", "s".repeat(257)), "256 bytes"),
        (format!("1/s{}", ";".repeat(16_382)), "16 KiB"),
    ];
    let vector = |(text, mention): (String, String)| {
        let error = Policy::parse(&text).unwrap_err().to_string();
        assert!(
            error.starts_with("ERR ") && error.contains(&mention),
            "{text}: {error}"
        );
        json!({"policy": text, "mentions": mention})
    };
    let too_long = too_long.map(|(text, mention)| (text, mention.into()));
    pairs(BAD).chain(too_long).map(vector).collect()
}

/// Fields that are not set are left out.
fn fields(rule: &Rule) -> Value {
    let mut fields = match &rule.algorithm {
        Algorithm::Log => json!({"algorithm": "log"}),
        Algorithm::Slide => json!({"algorithm": "slide"}),
        Algorithm::Bucket { burst } => json!({"algorithm": "bucket", "burst": burst}),
        Algorithm::Quota {
            months,
            zone,
            until_ms,
        } => {
            let zone = zone.as_ref().map(|zone| zone.name());
            json!({"algorithm": "quota", "months": months, "zone": zone, "until_ms": until_ms})
        }
        Algorithm::Concurrent { lease_ms } => {
            json!({"algorithm": "concurrent", "lease_ms": lease_ms})
        }
    };
    let id: String = rule.id().iter().map(|byte| format!("{byte:02x}")).collect();
    let mut common = json!({
        "id": id, "name": rule.name, "limit": rule.limit, "window_ms": rule.window_ms,
        "call_limit": rule.call_limit, "cost": rule.cost, "ban_ms": rule.ban_ms,
        "scope": rule.scope, "shadow": rule.shadow,
    });
    let all = fields.as_object_mut().unwrap();
    all.append(common.as_object_mut().unwrap());
    all.retain(|_, value| !value.is_null());
    fields
}
