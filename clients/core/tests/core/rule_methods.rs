//! Rules that are built by methods, and the text that they are sent as.

use std::time::{Duration, SystemTime};

use rl_client_core::{Algorithm, Rate, Rule, Rules};
use rl_core::policy::Policy;

const HOUR: Duration = Duration::from_secs(3600);

fn rule(text: &str) -> Rule {
    Rule::new(text).unwrap()
}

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
    let text = include_str!("../../../vectors/policies.json");
    let vectors: serde_json::Value = serde_json::from_str(text).unwrap();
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
        assert_eq!(
            meaning(&text.parse::<Rules>().unwrap().to_string()),
            meaning(text),
            "{text}"
        );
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
