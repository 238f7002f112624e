//! The vectors that every client is tested against.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use http::{Request, Response};
use redis_rl::layer::{Key, Missing, Peer};
use redis_rl::{Algorithm, Identity, Keys, Rate, RateLimitLayer};
use serde_json::Value;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::server::Server;
use crate::support::{in_repository, rule};

fn vectors(section: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(in_repository("clients/key-vectors.json")).unwrap();
    let all: Value = serde_json::from_str(&text).unwrap();
    let vectors = all[section].as_array().unwrap().clone();
    assert!(!vectors.is_empty());
    vectors
}

fn text<'a>(vector: &'a Value, field: &str) -> &'a str {
    vector[field].as_str().unwrap()
}

fn texts<'a>(vector: &'a Value, field: &str) -> impl Iterator<Item = &'a str> {
    let items = vector[field].as_array().into_iter().flatten();
    items.map(|item| item.as_str().unwrap())
}

fn moment(vector: &Value, field: &str) -> Option<SystemTime> {
    Some(SystemTime::UNIX_EPOCH + Duration::from_millis(vector[field].as_u64()?))
}

/// `None` for the kinds that only the layer makes.
fn identity(vector: &Value) -> Option<Identity> {
    let value = text(vector, "value");
    Some(match text(vector, "kind") {
        "id" => Identity::id(value),
        "user" => Identity::user(value),
        "ip" => Identity::ip(value),
        "path" => Identity::path(value),
        "secret" => Identity::secret(value),
        kind => Identity::header(&kind.strip_prefix("header.")?.to_uppercase(), value),
    })
}

/// The identity in the key that the layer writes for a request from `peer`.
async fn identity_of(
    server: &Server,
    layer: RateLimitLayer,
    peer: Option<&str>,
    forwarded_for: Vec<&str>,
) -> String {
    let peer = peer.map_or(Peer::Unix, |peer| Peer::Ip(peer.parse().unwrap()));
    let mut request = Request::builder().extension(peer);
    for line in forwarded_for {
        request = request.header("x-forwarded-for", line);
    }
    let service = layer.layer(service_fn(async |_| Ok::<_, Infallible>(Response::new(()))));
    service
        .oneshot(request.body(String::new()).unwrap())
        .await
        .unwrap();
    let [key] = server.keys().try_into().unwrap();
    server.run("FLUSHALL");
    key.split(['{', '}']).nth(1).unwrap().into()
}

#[tokio::test]
async fn identities() {
    let server = Server::start();
    for vector in vectors("identities") {
        let expected = text(&vector, "identity");
        if let Some(identity) = identity(&vector) {
            assert_eq!(identity.to_string(), expected);
            continue;
        }
        let key = match text(&vector, "kind").strip_prefix("no-").unwrap() {
            "user" => Key::user(|_| None::<u64>),
            "id" => Key::id(|_| Some("")),
            kind => Key::header(kind.strip_prefix("header.").unwrap()),
        };
        let (key, peer) = match text(&vector, "value") {
            "" => (key.missing(Missing::Shared), Some("192.0.2.1")),
            "unknown" => (key, None),
            address => (key, Some(address)),
        };
        let layer = RateLimitLayer::builder(server.limiter()).rule_by(key, "1/day");
        let found = identity_of(&server, layer.build().unwrap(), peer, vec![]).await;
        assert_eq!(found, expected);
    }
}

#[tokio::test]
async fn addresses() {
    let server = Server::start();
    for vector in vectors("addresses") {
        let layer = RateLimitLayer::builder(server.limiter())
            .rule("1/day")
            .trusted_proxies(texts(&vector, "trusted_proxies"))
            .trusted_hops(vector["trusted_hops"].as_u64().unwrap_or(0) as usize);
        let layer = match vector["ipv6_prefix"].as_u64() {
            Some(length) => layer.ipv6_prefix(length as u8),
            None => layer,
        };
        let lines = texts(&vector, "forwarded_for").collect();
        let found = identity_of(
            &server,
            layer.build().unwrap(),
            vector["peer"].as_str(),
            lines,
        )
        .await;
        assert_eq!(
            found,
            format!("ip:{}", text(&vector, "address")),
            "{vector}"
        );
    }
}

#[test]
fn keys() {
    for vector in vectors("keys") {
        let mut rule =
            rule(text(&vector, "rate")).algorithm(text(&vector, "algorithm").parse().unwrap());
        if let Some(name) = vector["name"].as_str() {
            rule = rule.name(name);
        }
        if let Some(route) = vector["route"].as_str() {
            rule = rule.route(text(&vector, "method"), route);
        }
        if let Some(end) = moment(&vector, "period_end_ms") {
            rule = rule.period_end(end);
        }
        if vector["shadow"] == true {
            rule = rule.shadow();
        }
        let (identity, now) = (
            identity(&vector).unwrap(),
            moment(&vector, "now_ms").unwrap(),
        );
        let keys = Keys::new(text(&vector, "prefix"), &identity, &rule, now);
        assert_eq!(keys.key, text(&vector, "key"));
        assert_eq!(keys.ban_key(), text(&vector, "ban_key"));
        assert_eq!(
            keys.previous_key.as_deref(),
            vector["previous_key"].as_str()
        );
        let time_left = vector["time_left_ms"].as_u64().map(Duration::from_millis);
        assert_eq!(
            keys.window,
            time_left.unwrap_or(rule.rate().window()),
            "{vector}"
        );
    }
}

#[test]
fn a_period_end_that_has_passed_is_followed_by_whole_windows() {
    let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let rule = rule("5/minute")
        .algorithm(Algorithm::Quota)
        .period_end(at(1000));
    let keys = Keys::new("", &"a".into(), &rule, at(1070));
    assert_eq!(keys.key, "{id:a}:quota:60000:1120000");
    assert_eq!(keys.window, Duration::from_secs(50));
}

#[test]
fn a_period_end_is_rounded_to_the_nearest_millisecond() {
    for (micros, suffix) in [(1_000_123_400, ":1000123"), (1_000_123_789, ":1000124")] {
        let end = SystemTime::UNIX_EPOCH + Duration::from_micros(micros);
        let rule = rule("5/day").algorithm(Algorithm::Quota).period_end(end);
        let key = Keys::new("", &"a".into(), &rule, SystemTime::UNIX_EPOCH).key;
        assert!(key.ends_with(suffix), "{key}");
    }
}

#[test]
fn rates() {
    for vector in vectors("rates") {
        let rate: Rate = text(&vector, "rate").parse().unwrap();
        assert_eq!(rate.limit(), vector["limit"], "{vector}");
        assert_eq!(
            rate.window().as_millis() as u64,
            vector["window_ms"],
            "{vector}"
        );
        assert_eq!(rate.to_string().parse::<Rate>().unwrap(), rate);

        let quota = redis_rl::Rule::from(rate).algorithm(Algorithm::Quota);
        let key = Keys::new("", &"a".into(), &quota, SystemTime::now()).key;
        let months = key.split(':').find_map(|part| part.strip_suffix("mo"));
        assert_eq!(
            months.unwrap_or("0"),
            vector["months"].to_string(),
            "{vector}"
        );
    }
}

#[test]
fn bad_rates() {
    let huge = "9".repeat(38);
    let more = [
        "+1/s".into(),
        "1/1.2.3s".into(),
        "1/.s".into(),
        "1/é".into(),
        format!("1/{huge}y"),
    ];
    let shared = vectors("bad_rates").into_iter();
    for rate in shared
        .map(|rate| rate.as_str().unwrap().to_owned())
        .chain(more)
    {
        let error = rate.parse::<Rate>().unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("bad rate {rate:?}: ")),
            "{error}"
        );
    }
}
