//! Rules as text and as objects, and the limiter's settings.

use std::time::{Duration, SystemTime};

use redis_rl::layer::Headers;
use redis_rl::{Algorithm, Limiter, OnError, Rate, Rule, Rules};

use crate::support::{HOUR, patient, policy, rule};

#[test]
fn choices_are_read_as_people_type_them() {
    assert_eq!(" Local ".parse::<OnError>().unwrap(), OnError::Local);
    assert_eq!("IETF".parse::<Headers>().unwrap(), Headers::Ietf);
    assert!(Limiter::open(" Memory:// ").unwrap().is_up());
}

#[test]
fn bad_settings_name_their_cause() {
    fn cause<T: std::fmt::Debug>(result: Result<T, impl Into<redis_rl::Error>>) -> String {
        result.map_err(Into::into).unwrap_err().to_string()
    }
    let fault = |rules: Vec<Rule>| cause(Rules::new(rules));
    let bucket = || rule("1/day").algorithm(Algorithm::Bucket);
    let quota = || rule("1/day").algorithm(Algorithm::Quota);
    let errors = [
        (fault(vec![]), "from 1 to 32 rules"),
        (fault(vec![rule("1/s"); 33]), "from 1 to 32 rules"),
        (
            fault(vec![rule("1/minute"), rule("1/60s")]),
            "1/60s is given twice",
        ),
        (fault(vec![rule("1/s").name("")]), "is empty"),
        (fault(vec![rule("1/s slide").burst(2)]), "only to a bucket"),
        (fault(vec![bucket().burst(367)]), "366 days"),
        (fault(vec![rule("1/s").ban(Duration::ZERO)]), "1 ms"),
        (
            fault(vec![rule("1/s").lease(HOUR)]),
            "only to a concurrent rule",
        ),
        (fault(vec![quota().zone("UTC shadow")]), "UTC shadow"),
        (
            fault(vec![quota().period_end(SystemTime::now() + 9000 * HOUR)]),
            "366 days",
        ),
        (cause(Rule::new("1/s; 2/s")), "one rule"),
        (cause("0.5/s".parse::<Rules>()), "1/2s"),
        (
            cause("1/s ban 1m".parse::<Rate>()),
            "a limit and a window alone",
        ),
        (
            cause(Rate::new(1, Duration::from_micros(1500))),
            "whole milliseconds",
        ),
        (
            cause(policy("slots=1 concurrent").with_cost([("slots", 2)])),
            "has that name",
        ),
        (cause("gcra".parse::<Algorithm>()), "log, slide"),
        (cause("open".parse::<OnError>()), "local, allow"),
        (cause(patient().prefix("{a}").open("memory://")), "braces"),
        (
            cause(patient().deadline(Duration::ZERO).open("memory://")),
            "deadline",
        ),
        (
            cause(patient().memory_bytes(32).open("memory://")),
            "memory_bytes",
        ),
        (cause(Limiter::open("localhost")), "URL"),
        (cause(Limiter::open_cluster([""; 0])), "at least one"),
        (
            cause(Limiter::open_sentinel([""; 0], "redis://main")),
            "at least one",
        ),
    ];
    for (error, cause) in errors {
        assert!(error.contains(cause), "{error}");
    }
}
