//! One trivial route for the benchmark: bare, behind the layer, or behind the same check in Lua.
//!
//! ```sh
//! bench_server <bare|layer|script> <http port> <redis url> [path of the Lua script]
//! ```
//!
//! Both checks are a sliding counter by client address, and answer with the same three headers. The
//! limit is out of reach, so any status but 200 means that Redis failed.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo};
use redis_rl::{Algorithm, Limiter, OnError, RateLimitLayer, Rule};

const USAGE: &str = "usage: bench_server <bare|layer|script> <http port> <redis url> [Lua script]";
const DEFAULT_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/lua/slide.lua");
const LIMIT: u64 = 1_000_000_000;
const WINDOW_SECONDS: u64 = 60;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [mode, port, url, rest @ ..] = args.as_slice() else {
        return Err(USAGE.into());
    };
    let app = Router::new().route("/", get(async || "ok"));
    let app = match mode.as_str() {
        "bare" => app,
        "layer" => {
            let limiter = Limiter::builder()
                .on_error(OnError::Deny)
                .open(url.as_str())?;
            let rule = Rule::new(&format!("{LIMIT}/{WINDOW_SECONDS}s"))?;
            app.layer(RateLimitLayer::new(
                limiter,
                [rule.algorithm(Algorithm::Slide)],
            )?)
        }
        "script" => {
            let path = rest.first().map_or(DEFAULT_SCRIPT, String::as_str);
            let script = Script::load(url, &std::fs::read_to_string(path)?).await?;
            app.layer(from_fn_with_state(Arc::new(script), check_by_script))
        }
        _ => return Err(USAGE.into()),
    };
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port.parse()?)).await?;
    println!("listening on {}", listener.local_addr()?);
    let service = app.into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, service).await?)
}

struct Script {
    connection: MultiplexedConnection,
    sha: String,
}

impl Script {
    /// Connects as the limiter does: without Nagle's delay, and without a timer for each command.
    async fn load(url: &str, source: &str) -> redis::RedisResult<Self> {
        let tcp = TcpSettings::default().set_nodelay(true);
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let mut connection = Client::open(url.into_connection_info()?.set_tcp_settings(tcp))?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        let load = redis::cmd("SCRIPT").arg("LOAD").arg(source).take();
        let sha = load.query_async(&mut connection).await?;
        Ok(Self { connection, sha })
    }
}

async fn check_by_script(
    State(script): State<Arc<Script>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let index = now.as_secs() / WINDOW_SECONDS;
    let key = |index: u64| format!("rl:{{ip:{}}}:{index}", peer.ip());
    let count: u64 = redis::cmd("EVALSHA")
        .arg((&script.sha, 2, key(index), key(index - 1)))
        .arg((WINDOW_SECONDS, index, now.as_secs_f64()))
        .query_async(&mut script.connection.clone())
        .await
        .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    let remaining = LIMIT.checked_sub(count);
    let remaining = remaining.ok_or(StatusCode::TOO_MANY_REQUESTS)?;

    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.insert("x-ratelimit-limit", LIMIT.into());
    headers.insert("x-ratelimit-remaining", remaining.into());
    headers.insert("x-ratelimit-reset", ((index + 2) * WINDOW_SECONDS).into());
    Ok(response)
}
