//! The vectors that every client is tested against.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Request, request};
use redis_rl::layer::{Headers, Key, LayerBuilder, Missing, Peer, normal_path};
use redis_rl::{Identity, Limiter, LimiterBuilder, OnError, RateLimitLayer, command};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::web::listen;
use crate::support::{in_repository, logs, patient, rule};

fn vectors(section: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(in_repository("clients/vectors/requests.json")).unwrap();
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

fn pairs(lines: &Value) -> Vec<(&str, &str)> {
    let lines = lines.as_array().unwrap().iter();
    lines
        .map(|line| (line[0].as_str().unwrap(), line[1].as_str().unwrap()))
        .collect()
}

fn header_map<'a>(lines: impl IntoIterator<Item = (&'a str, &'a str)>) -> HeaderMap {
    let line = |(name, value): (&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
    lines.into_iter().map(line).collect()
}

fn request_from(peer: Option<&str>) -> request::Parts {
    let peer = peer.map_or(Peer::Unix, |peer| Peer::Ip(peer.parse().unwrap()));
    Request::builder()
        .extension(peer)
        .body(())
        .unwrap()
        .into_parts()
        .0
}

/// `None` for the kinds that only the layer makes.
fn identity(vector: &Value) -> Option<Identity> {
    let value = text(vector, "value");
    Some(match &*text(vector, "kind").to_lowercase() {
        "id" => Identity::id(value),
        "user" => Identity::user(value),
        "ip" => Identity::ip(value),
        "path" => Identity::path(value),
        "secret" => Identity::secret(value),
        kind => Identity::header(&kind.strip_prefix("header.")?.to_uppercase(), value),
    })
}

/// Whether the layer counts the request in the key of `identity`.
async fn counts_as(
    identity: &str,
    request: &request::Parts,
    configure: impl FnOnce(LayerBuilder) -> LayerBuilder,
) -> bool {
    let limiter = Limiter::open("memory://").unwrap();
    let layer = configure(RateLimitLayer::builder(limiter.clone()))
        .build()
        .unwrap();
    assert!(layer.decide(request).await.unwrap().allowed());
    let key = format!("rl:{{{identity}}}");
    limiter
        .query(&key, command::usage(&key))
        .await
        .unwrap()
        .rules
        .len()
        == 1
}

#[tokio::test]
async fn identities() {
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
        let configure = |layer: LayerBuilder| layer.rule_by(key, "1/day");
        assert!(
            counts_as(expected, &request_from(peer), configure).await,
            "{vector}"
        );
    }
}

#[test]
fn keys() {
    for vector in vectors("keys").iter().filter(|it| identity(it).is_some()) {
        let limiter = patient()
            .prefix(text(vector, "prefix"))
            .open("memory://")
            .unwrap();
        assert_eq!(limiter.key(&identity(vector).unwrap()), text(vector, "key"));
    }
}

#[test]
fn names_scopes_and_routes() {
    for vector in vectors("names") {
        let named = rule("1/s").name(text(&vector, "text"));
        assert_eq!(named.get_name(), vector["fitted"].as_str());
    }
    for vector in vectors("scopes") {
        let scoped = rule("1/s").scope(text(&vector, "text"));
        assert_eq!(scoped.get_scope(), vector["fitted"].as_str());
    }
    for vector in vectors("routes") {
        let Some(template) = vector["template"].as_str() else {
            assert_eq!(vector["scope"], "unmatched");
            continue;
        };
        let routed = rule("1/s").route(text(&vector, "method"), template);
        assert_eq!(routed.get_scope(), vector["scope"].as_str());
    }
}

#[test]
fn paths_and_authorization() {
    for vector in vectors("paths") {
        let encoded = text(&vector, "path").replace('%', "%25");
        assert_eq!(normal_path(&encoded), text(&vector, "normal").as_bytes());
    }
    // A value without a scheme is hashed as it stands.
    let digest = |name: &str, value| {
        Identity::header(name, value)
            .to_string()
            .split_off(name.len() + 8)
    };
    for vector in vectors("authorization") {
        let found = digest("authorization", text(&vector, "value").to_owned());
        assert_eq!(
            found,
            digest("other", text(&vector, "normal").to_owned()),
            "{vector}"
        );
    }
}

#[tokio::test]
async fn exemptions() {
    for vector in vectors("exemptions") {
        let layer = RateLimitLayer::builder(Limiter::open("memory://").unwrap()).rule("1/day");
        let layer = layer.exempt(texts(&vector, "exempt")).build().unwrap();
        let mut request = request_from(None);
        request.uri = text(&vector, "path").parse().unwrap();
        assert_eq!(
            layer.decide(&request).await.is_none(),
            vector["is_exempt"],
            "{vector}"
        );
    }
}

#[tokio::test]
async fn addresses() {
    for vector in vectors("addresses") {
        let configure = |layer: LayerBuilder| {
            let layer = layer
                .rule("1/day")
                .trusted_proxies(texts(&vector, "trusted_proxies"))
                .trusted_hops(vector["trusted_hops"].as_u64().unwrap_or(0) as usize);
            let layer = vector["ipv6_prefix"]
                .as_u64()
                .into_iter()
                .fold(layer, |it, n| it.ipv6_prefix(n as u8));
            vector["address_header"]
                .as_str()
                .into_iter()
                .fold(layer, LayerBuilder::address_header)
        };
        let mut request = request_from(vector["peer"].as_str());
        request.headers = header_map(pairs(&vector["headers"]));
        let expected = format!("ip:{}", text(&vector, "address"));
        let (is_counted, log) = logs::of(counts_as(&expected, &request, configure)).await;
        assert!(is_counted, "{vector}");
        let advice = log.lines().find(|line| line.contains("`address_header`"));
        let named = advice.and_then(|line| line.split("sends ").nth(1)?.split(' ').next());
        assert_eq!(named, vector["unread"].as_str(), "{vector}");
    }
}

/// A limiter whose server answers every hit with these five fields or, without any, with an error.
fn answered_with(fields: &Value, settings: LimiterBuilder) -> Limiter {
    let reply = match fields.as_array() {
        Some(fields) => fields
            .iter()
            .fold("*2\r\n$1\r\n-\r\n*5\r\n".into(), |reply, field| {
                format!("{reply}:{field}\r\n")
            }),
        None => String::from("-OOM no room\r\n"),
    };
    let (listener, site) = listen();
    tokio::spawn(async move {
        let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            if line.starts_with('*') {
                _ = lines.get_mut().write_all(reply.as_bytes()).await;
            }
        }
    });
    settings.open(format!("redis://{}", site.0)).unwrap()
}

fn clock_at(ms: u64) -> LimiterBuilder {
    patient().clock(move || SystemTime::UNIX_EPOCH + Duration::from_millis(ms))
}

#[tokio::test]
async fn responses() {
    // A cost is a `u64` here, so none can be invalid.
    for vector in vectors("responses")
        .iter()
        .filter(|it| it["cause"] != "cost")
    {
        for (style, field) in [
            (Headers::XRateLimit, "x_ratelimit"),
            (Headers::Ietf, "ietf"),
        ] {
            let policy = vector["cause"]
                .as_str()
                .and_then(|cause| cause.parse::<OnError>().ok());
            let settings =
                clock_at(vector["now_ms"].as_u64().unwrap()).on_error(policy.unwrap_or_default());
            let key = match vector["cause"] == "missing" {
                true => Key::header("absent").missing(Missing::Deny),
                false => Key::ip(),
            };
            let layer = RateLimitLayer::builder(answered_with(&vector["reply"], settings));
            let layer = layer
                .rule_by(key, text(vector, "rule"))
                .headers(style)
                .build()
                .unwrap();
            let request = request_from(None);
            let decision = layer.decide(&request).await.unwrap();

            let mut headers = HeaderMap::new();
            layer.add_headers(&mut headers, &decision);
            let expected = vector[field].as_object().unwrap().iter();
            let expected = expected.map(|(name, value)| (name.as_str(), value.as_str().unwrap()));
            assert_eq!(headers, header_map(expected), "{vector}");

            assert_eq!(decision.allowed(), vector["refusal"].is_null(), "{vector}");
            if !decision.allowed() {
                let response = layer.refusal(&request, &decision);
                let found = json!({
                    "status": response.status().as_u16(),
                    "retry_after_header": response.headers().get("retry-after").map(|it| it.to_str().unwrap()),
                    "body": serde_json::from_slice::<Value>(response.body()).unwrap(),
                });
                assert_eq!(found, vector["refusal"]);
            }
        }
    }
}

#[tokio::test]
async fn the_applications_own_headers() {
    for vector in vectors("merged_headers") {
        let ours = header_map(pairs(&vector["ours"]));
        let style = if ours.contains_key("ratelimit") {
            Headers::Ietf
        } else {
            Headers::XRateLimit
        };
        let limiter = answered_with(&json!([1, 20, 0, 30_000, 100]), clock_at(1_740_000_030_250));
        let layer = RateLimitLayer::builder(limiter).rule("a=100/minute");
        let layer = layer.headers(style).build().unwrap();
        let decision = layer.decide(&request_from(None)).await.unwrap();
        for (before, after) in [
            (HeaderMap::new(), ours),
            (
                header_map(pairs(&vector["application"])),
                header_map(pairs(&vector["sent"])),
            ),
        ] {
            let mut headers = before;
            layer.add_headers(&mut headers, &decision);
            assert_eq!(headers, after, "{vector}");
        }
    }
}
