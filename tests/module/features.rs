//! Loading the module takes none of the server's features away, and adds no noise to them.

use redis::Value;

use crate::support::{Client, Server, eventually, seconds};

#[test]
fn a_replica_with_swapdb_serves_reads_while_it_resynchronises() {
    let primary = Server::with("repl-diskless-sync yes\nrepl-backlog-size 16kb\nrdbcompression no");
    // Redis 6.2 serves no reads meanwhile, whatever its modules.
    if !primary.is_at_least(7, 0) {
        return;
    }
    let replica = Server::with(&format!(
        "replicaof 127.0.0.1 {}\nrepl-diskless-load swapdb\n\
         loading-process-events-interval-bytes 1024",
        primary.port
    ));
    primary.wait_for_link(&replica);
    let (mut writer, mut reader) = (primary.client(), replica.client());
    writer.run("RL.QUOTA k 3600 LIMIT 9 COST 4");
    primary.wait_for(&replica);

    // The replica misses more than the backlog holds, and then loads slowly until told otherwise.
    reader.run("CONFIG SET key-load-delay 100000");
    writer.run("MULTI");
    writer.run("CLIENT KILL TYPE replica");
    writer.pipeline::<Value>((0..1000).map(|n| format!("SET {n} {}", "x".repeat(1024))));
    writer.run("EXEC");
    eventually("the replica is loading", || {
        assert_eq!(reader.int("GET k"), 4);
        reader.info_number("persistence", "async_loading") == 1
    });
    assert_eq!(reader.int("GET k"), 4);

    reader.run("CONFIG SET key-load-delay 0");
    primary.wait_for_link(&replica);
    reader.run("REPLICAOF NO ONE");
    assert_eq!(reader.decide("RL.QUOTA k 3600 LIMIT 9")[1], 4);
}

/// Each hit sets the options anew.
#[test]
fn the_module_s_options_outlast_allowed_and_denied_hits() {
    let server = Server::start();
    let mut client = server.client();
    for _ in 0..2 {
        client.run("RL.QUOTA k 3600 LIMIT 1");
        let modules: String = client.call("INFO modules");
        let line = modules.lines().find(|line| line.contains("name=rl,"));
        let has = |option| line.unwrap().contains(option);
        assert_eq!(has("handle-repl-async-load"), server.is_at_least(7, 0));
        assert_eq!(has("handle-atomic-slot-migration"), server.is_valkey());
    }
}

/// Grows the list `k` to 3,000 entries, and shrinks it to one.
fn resize_a_list(client: &mut Client, mut each_time: impl FnMut(&mut Client)) {
    let hit = |ms| format!("RL.FIXED k 600 NOW {}", seconds(ms));
    for times in [0..30, 30..300, 300..3000, 700_000..700_001] {
        client.pipeline::<i64>(times.map(hit));
        each_time(client);
    }
}

#[test]
fn only_a_key_s_creation_publishes_an_event() {
    let server = Server::start();
    let (mut client, mut listener) = (server.client(), server.client());
    let enable = |classes: &&str| {
        let line = format!("CONFIG SET notify-keyspace-events {classes}");
        client.try_call::<()>(&line).is_ok()
    };
    // Every class that this server has.
    let classes = ["EAmnoc", "EAmn", "EAm"].into_iter().find(enable).unwrap();
    let mut events = listener.connection.as_pubsub();
    events.psubscribe("*").unwrap();

    resize_a_list(&mut client, |_| {});
    client.pipeline::<Value>(["RL.QUOTA q 600 LIMIT 99999 COST 9"; 200]);
    client.pipeline::<Value>(["RL.BUCKET b 600 LIMIT 9"; 20]);
    client.run("PUBLISH end end");
    let channel = || events.get_message().unwrap().get_channel_name().to_owned();
    let published: Vec<_> = (std::iter::repeat_with(channel))
        .take_while(|channel| channel != "end")
        .collect();
    let creations = if classes.contains('n') { 3 } else { 0 };
    assert_eq!(published, vec!["__keyevent@0__:new"; creations]);
}

#[test]
fn a_resized_list_takes_no_spare_memory_and_stays_hot_for_eviction() {
    let server = Server::with("maxmemory-policy allkeys-lfu\nlfu-log-factor 0\nlfu-decay-time 0");
    let mut frequency = 0;
    resize_a_list(&mut server.client(), |client| {
        let (len, memory) = (client.int("STRLEN k"), client.int("MEMORY USAGE k"));
        assert!(memory <= len * 5 / 4 + 100, "{memory} bytes for {len}");
        let before = std::mem::replace(&mut frequency, client.int("OBJECT FREQ k"));
        assert!(frequency >= before, "{frequency} after {before}");
    });
}
