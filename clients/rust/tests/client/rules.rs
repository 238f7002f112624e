//! Rules as text and as objects, and the limiter's settings.

use std::time::{Duration, SystemTime};

use redis_rl::layer::Headers;
use redis_rl::{Algorithm, Limiter, OnError, Rate, Rule, Rules};
use rl_core::policy::Policy;

use crate::support::{HOUR, in_repository, patient, policy, rule};

#[test]
fn methods_are_another_way_to_write_a_policy() {
    let end = SystemTime::UNIX_EPOCH + Duration::from_micros(1_000_123_789);
    let quota = || rule("9/month").algorithm(Algorithm::Quota);
    let pairs = [
        (
            rule("5/minute").ban(HOUR).name("login").cost(2),
            "login=5/minute cost 2 ban 1h",
        ),
        (
            rule("10/s").burst(1).algorithm(Algorithm::Bucket),
            "10/s burst 1",
        ),
        (
            rule("10/s slide cost 3").algorithm(Algorithm::Log).cost(1),
            "10/s",
        ),
        (
            quota().zone(" Asia/Tokyo ").limit(20),
            "9/month quota in Asia/Tokyo limit 20",
        ),
        (quota().period_end(end), "9/month quota until 1000.124"),
        (
            rule("8 concurrent").lease(HOUR).cost(5),
            "8 concurrent lease 1h",
        ),
        (
            rule("1/s ban 1m").route("post", "/login").shadow(),
            "1/s on POST/login shadow",
        ),
        (
            Rate::new(5, Duration::from_millis(1500)).unwrap().into(),
            "5/1.5s",
        ),
        (
            Rule::from("9/month".parse::<Rate>().unwrap()).algorithm(Algorithm::Quota),
            "9/month quota",
        ),
    ];
    for (built, text) in pairs {
        let sent = Rules::new([built]).unwrap().to_string();
        assert_eq!(
            Policy::parse(&sent).unwrap().rules(),
            Policy::parse(text).unwrap().rules()
        );
    }
}

#[test]
fn every_shared_policy_is_sent_with_its_meaning() {
    let text = std::fs::read_to_string(in_repository("clients/vectors/policies.json")).unwrap();
    let vectors: serde_json::Value = serde_json::from_str(&text).unwrap();
    let texts = |section: &str| {
        let vectors = vectors[section].as_array().unwrap();
        assert!(!vectors.is_empty());
        vectors
            .iter()
            .map(|vector| vector["policy"].as_str().unwrap())
    };
    let meaning = |text: &str| {
        let mut rules = Policy::parse(text).unwrap().rules().to_vec();
        rules
            .iter_mut()
            .for_each(|rule| _ = rule.cost.get_or_insert(1));
        rules
    };
    for text in texts("policies") {
        assert_eq!(meaning(&policy(text).to_string()), meaning(text), "{text}");
    }
    for text in texts("bad_policies") {
        assert!(text.parse::<Rules>().is_err(), "{text}");
    }
}

#[test]
fn a_rate_reads_back_as_it_is_written() {
    for text in [
        "100/minute",
        "5/10s",
        "9/month",
        "9/3mo",
        "9/12mo",
        "9/year",
        "1/250ms",
    ] {
        assert_eq!(text.parse::<Rate>().unwrap().to_string(), text);
    }
}

#[test]
fn choices_are_read_as_people_type_them() {
    assert_eq!(" Local ".parse::<OnError>().unwrap(), OnError::Local);
    assert_eq!("IETF".parse::<Headers>().unwrap(), Headers::Ietf);
    assert!(Limiter::open(" Memory:// ").unwrap().is_up());
}

#[test]
fn bad_settings_name_their_cause() {
    fn cause<T: std::fmt::Debug>(result: Result<T, redis_rl::Error>) -> String {
        result.unwrap_err().to_string()
    }
    let fault = |rules: Vec<Rule>| cause(Rules::new(rules));
    let bucket = || rule("1/day").algorithm(Algorithm::Bucket);
    let quota = || rule("1/day").algorithm(Algorithm::Quota);
    let errors = [
        (fault(vec![]), "from 1 to 32 rules"),
        (fault(vec![rule("1/s"); 33]), "from 1 to 32 rules"),
        (
            fault(vec![rule("1/minute"), rule("1/60s")]),
            "1/minute and 1/60s would share a count",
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
            "within 366 days",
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
            "no rate is named",
        ),
        (cause("gcra".parse::<Algorithm>()), "expected log"),
        (cause("open".parse::<OnError>()), "expected local"),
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

#[test]
fn a_computed_ban_or_lease_need_not_be_whole_milliseconds() {
    let length = Duration::from_secs(10) / 3;
    let rules = Rules::new([
        rule("5/minute").ban(length),
        rule("2 concurrent").lease(length),
    ]);
    assert_eq!(
        rules.unwrap().to_string(),
        "5/minute ban 3333ms; 2 concurrent lease 3333ms"
    );
}
