//! Memory under a long load. `make soak` runs it.

use std::process::Command;

use crate::support::{Client, Server, eventually};

/// redis-benchmark draws each `__rand_int__` anew, so keys come and go all the time. The rest are
/// a long list that keeps sliding, and a rule that denies and bans.
const CALLS: [&str; 5] = [
    "RL.SLIDE s:__rand_int__ s:__rand_int__:previous 1 1 1.5 LIMIT 2",
    "RL.FIXED f:__rand_int__ 1 LIMIT 2",
    "RL.BUCKET b:__rand_int__ 1 LIMIT 2",
    "RL.QUOTA q:__rand_int__ 1 LIMIT 2",
    "RL.ALL list FIXED 5 LIMIT 100000000 AND a:__rand_int__ QUOTA 1 LIMIT 1 BAN x:__rand_int__ 1",
];

fn load(server: &Server, hits: usize) {
    let (port, each) = (server.port, hits / CALLS.len());
    for call in CALLS {
        let arguments = format!("-h 127.0.0.1 -p {port} -q -c 4 -P 50 -r 1000000 -n {each} {call}");
        let mut benchmark = Command::new("redis-benchmark");
        let output = benchmark.args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "{call}: {output:?}");
    }
}

fn memory_once_empty(client: &mut Client) -> i64 {
    eventually("every key has expired", || client.int("DBSIZE") == 0);
    // The server shrinks its tables in the background.
    let settled = client.now() + 5000;
    eventually("the server has settled", || client.now() > settled);
    client.info_number("memory", "used_memory")
}

#[test]
#[ignore = "takes minutes"]
fn memory_returns_to_where_it_began_after_50_million_hits() {
    const HITS: usize = 50_000_000;
    let server = Server::with("slowlog-log-slower-than -1");
    let mut client = server.client();
    // The server allocates a command's statistics at its first call.
    load(&server, 5000);
    let before = memory_once_empty(&mut client);
    load(&server, HITS);
    let after = memory_once_empty(&mut client);

    let [allowed, denied] = ["rl_allowed", "rl_denied"].map(|name| client.info_number("rl", name));
    let peak = client.info_number("memory", "used_memory_peak");
    println!(
        "{allowed} allowed, {denied} denied; bytes: {before} before, {peak} peak, {after} after"
    );
    assert!(allowed + denied >= HITS as i64 && denied > 0);
    assert!(after - before < 256 << 10);
}
