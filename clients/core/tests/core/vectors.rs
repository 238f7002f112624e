//! The examples in `clients/vectors/requests.json`, from which any other client can be tested.

use rl_client_core::guard::{Addresses, Exempt, Path, Peer, Request, Source};
use rl_client_core::rule::names;
use rl_client_core::{
    Charge, Decision, Figures, Guard, Headers, Identity, Limiter, OnError, Origin, Rule, Setting,
    Settings, Target, Value, Verdict, resolve_path,
};
use serde_json::{Value as Json, json};

use crate::support::{Health, NOON, Process, Redis, request};

fn cases(group: &str) -> Vec<Json> {
    let all: Json = serde_json::from_str(include_str!("../../../vectors/requests.json")).unwrap();
    all[group].as_array().unwrap().clone()
}

fn text<'a>(case: &'a Json, field: &str) -> &'a str {
    case[field].as_str().unwrap()
}

fn lines(pairs: &Json) -> Vec<(&[u8], &[u8])> {
    let bytes = |json| Json::as_str(json).unwrap().as_bytes();
    let pairs = pairs.as_array().unwrap().iter();
    pairs
        .map(|pair| (bytes(&pair[0]), bytes(&pair[1])))
        .collect()
}

#[test]
fn identities_and_keys() {
    let identity = |case| Identity::new(text(case, "kind"), text(case, "value")).unwrap();
    let (identities, keys) = (cases("identities"), cases("keys"));
    for case in &identities {
        assert_eq!(identity(case).as_str(), case["identity"], "{case}");
    }
    for case in &keys {
        let prefix = text(case, "prefix").into();
        let limiter = Limiter::new(Settings {
            prefix,
            ..Settings::default()
        })
        .unwrap();
        assert_eq!(limiter.key(&identity(case)), text(case, "key").as_bytes());
    }
    for case in cases("authorization") {
        let normal = Identity::hidden("header.authorization", text(&case, "normal")).unwrap();
        assert_eq!(
            Identity::header("Authorization", text(&case, "value")),
            normal,
            "{case}"
        );
    }
}

#[test]
fn names_scopes_and_paths() {
    for case in cases("names") {
        assert_eq!(names::name(text(&case, "text")), case["fitted"]);
    }
    for case in cases("scopes") {
        assert_eq!(names::scope(text(&case, "text")), case["fitted"]);
    }
    for case in cases("routes") {
        let route = |template| names::route(text(&case, "method"), template);
        assert_eq!(
            case["template"]
                .as_str()
                .map_or(names::UNMATCHED.into(), route),
            case["scope"]
        );
    }
    for case in cases("paths") {
        assert_eq!(
            resolve_path(text(&case, "path").as_bytes()),
            text(&case, "normal").as_bytes()
        );
    }
    for case in cases("exemptions") {
        let mut exempt = Exempt::default();
        for path in case["exempt"].as_array().unwrap() {
            exempt.add(path.as_str().unwrap()).unwrap();
        }
        let path = Path::Decoded(text(&case, "path").as_bytes());
        assert_eq!(exempt.contains(path), case["is_exempt"], "{case}");
    }
}

#[test]
fn addresses() {
    for case in cases("addresses") {
        let mut addresses = Addresses::default();
        for (option, value) in case.as_object().unwrap() {
            for value in value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
            {
                let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
                addresses.set(option, &value).unwrap();
            }
        }
        let headers = lines(&case["headers"]);
        let peer = case["peer"].as_str().map_or(Peer::Unix, Peer::parse);
        let request = Request {
            peer,
            ..request("", "/", &headers)
        };
        let (client, notice) = addresses.client(&request);
        assert_eq!(client.identity.value(), case["address"], "{case}");
        let unread = notice.filter(|it| it.text.contains("address_header"));
        assert_eq!(unread.is_some(), case["unread"].is_string(), "{case}");
        assert!(unread.is_none_or(|it| it.text.contains(text(&case, "unread"))));
        assert_eq!(addresses.client(&request).1, None, "it is said once");
    }
}

fn verdict(rule: Rule, reply: &Json, at_ms: u64) -> Verdict {
    let figures = Figures {
        allowed: reply[0] == 1,
        remaining: reply[1].as_u64().unwrap(),
        retry_after_ms: reply[2].as_u64(),
        reset_after_ms: reply[3].as_u64(),
        limit: reply[4].as_u64().unwrap(),
        ban_ms: 0,
        key_ban_ms: 0,
        is_booked: false,
        at_ms,
    };
    Verdict::new(
        Charge::new("ada".into(), rule, None),
        Origin::Store,
        figures,
    )
}

fn decision_without_store(rule: Rule, cause: &str) -> Decision {
    let mut redis = Redis::new();
    redis.health = Health::Stopped;
    let mut process = Process::with(1, cause.parse().unwrap_or(OnError::Local));
    let (rule, source) = match cause {
        "missing" => (
            rule.missing("deny".parse().unwrap()),
            Source::header("X-Key").unwrap(),
        ),
        _ => (rule, Source::Ip),
    };
    let guard = Guard::new(vec![(rule, source)], &[("headers", "true")], NOON).unwrap();
    let text = if cause == "cost" { "1.5" } else { "1" }.into();
    let values = [Value {
        setting: Setting::Cost,
        target: Target::All,
        text,
    }];
    let request = request("203.0.113.7", "/", &[]);
    let charges = guard.charges(
        &request,
        &guard.visit(&request, None),
        None,
        &[],
        &values,
        NOON,
    );
    process.decide(&mut redis, |limiter| limiter.hit(charges.unwrap()))
}

#[test]
fn responses() {
    for case in cases("responses") {
        let rule = Rule::new(text(&case, "rule")).unwrap();
        let decision = match case["cause"].as_str() {
            Some(cause) => decision_without_store(rule, cause),
            None => Decision::new(vec![verdict(
                rule,
                &case["reply"],
                case["now_ms"].as_u64().unwrap(),
            )]),
        };
        for (style, field) in [
            (Headers::XRateLimit, "x_ratelimit"),
            (Headers::Ietf, "ietf"),
        ] {
            let lines = style.change(decision.tightest().unwrap(), &[]).lines;
            assert_eq!(Json::from_iter(lines), case[field], "{case}");
        }
        let refusal = decision.refusal().map(|refusal| {
            json!({
                "status": refusal.status,
                "retry_after_header": refusal.retry_after.map(|it| it.to_string()),
                "body": serde_json::from_str::<Json>(&refusal.body()).unwrap(),
            })
        });
        assert_eq!(refusal.unwrap_or_default(), case["refusal"], "{case}");
    }
}

#[test]
fn merged_headers() {
    let rule = Rule::new("a=100/minute").unwrap();
    let verdict = verdict(rule, &json!([1, 20, 0, 30000, 100]), 1_740_000_030_250);
    let sorted = |lines: Vec<(&[u8], &[u8])>| {
        let line = |(name, value): (&[u8], &[u8])| (name.to_ascii_lowercase(), value.to_vec());
        let mut lines: Vec<_> = lines.into_iter().map(line).collect();
        lines.sort();
        lines
    };
    for case in cases("merged_headers") {
        let is_ietf = case["ours"][0][0] == "ratelimit-policy";
        let style = if is_ietf {
            Headers::Ietf
        } else {
            Headers::XRateLimit
        };
        assert_eq!(
            json!(style.change(&verdict, &[]).lines.to_vec()),
            case["ours"]
        );
        let mut sent = lines(&case["application"]);
        let change = style.change(&verdict, &sent);
        sent.retain(|(name, _)| {
            !change
                .names
                .iter()
                .any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
        });
        sent.extend(
            change
                .lines
                .iter()
                .map(|(name, value)| (name.as_bytes(), value.as_bytes())),
        );
        assert_eq!(sorted(sent), sorted(lines(&case["sent"])), "{case}");
    }
}
