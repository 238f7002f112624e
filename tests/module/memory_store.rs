//! The memory store answers as the module does, also while the server is full.

use std::collections::HashMap;

use redis::{Cmd, Value};
use rl_core::memory::{MemoryStore, Reply};

use crate::support::{Server, Traffic, receipt};

fn as_value(reply: Reply) -> Value {
    match reply {
        Reply::Ok => Value::Okay,
        Reply::Integer(number) => Value::Int(number),
        Reply::Bytes(bytes) => Value::BulkString(bytes),
        Reply::Array(items) => Value::Array(items.into_iter().map(as_value).collect()),
    }
}

#[test]
fn random_traffic_gets_the_same_replies_and_values_of_the_same_size() {
    let server = Server::with("");
    let mut client = server.client();
    let (mut store, mut traffic) = (MemoryStore::new(usize::MAX), Traffic::lasting(5));
    // Each host makes receipts of its own. These are the store's, by the module's.
    let (mut receipts, mut follow_ups) = (HashMap::<String, String>::new(), 0);
    let mut refused = 0;
    for round in 0..120 {
        let is_full = round % 8 == 7;
        client.run(&format!("CONFIG SET maxmemory {}", u8::from(is_full)));
        // RL.QUOTA and the bans of RL.ALL run on the server's clock.
        let is_timed = |line: &String| !line.contains("QUOTA") && !line.contains(" BAN ");
        let lines: Vec<_> = (0..50).map(|_| traffic.line()).filter(is_timed).collect();
        let mut pipeline = redis::pipe();
        for line in &lines {
            pipeline.add_command(Cmd::new().arg(Traffic::words(line)).clone());
        }
        let replies: Vec<Value> = pipeline
            .ignore_errors()
            .query(&mut client.connection)
            .unwrap();
        for (line, module) in lines.iter().zip(replies) {
            // What a full server refuses must change nothing, so the store is not told of it.
            if let Value::ServerError(error) = &module {
                let is_follow_up = ["SETTLE", "RENEW", "RELEASE", "RESET"]
                    .iter()
                    .any(|it| line.contains(it));
                assert!(is_full && error.code() == "OOM" && !is_follow_up, "{line}");
                refused += 1;
                continue;
            }
            let mut own_line = line.clone();
            let last_word = line.trim_end_matches('\'').rsplit(' ').next().unwrap();
            if let Some(own) = receipts.get(last_word) {
                own_line = line.replace(last_word, own);
                follow_ups += 1;
            }
            let mut memory = as_value(store.call(&Traffic::words(&own_line), 0).unwrap());
            if let (Some(theirs), Some(own), Value::Array(items)) =
                (receipt(&module), receipt(&memory), &mut memory)
            {
                items[0] = Value::BulkString(theirs.clone().into());
                receipts.insert(theirs, own);
            }
            assert_eq!(memory, module, "{line}");
            traffic.hear(line, &module);
        }
    }
    assert!(follow_ups > 200 && refused > 200, "{follow_ups}, {refused}");
    client.run("CONFIG SET maxmemory 0");

    let values = client.values();
    assert_eq!(values.len(), store.len());
    for (key, value) in values {
        assert_eq!(store.get(&key).unwrap().0.len(), value.len());
    }
}
