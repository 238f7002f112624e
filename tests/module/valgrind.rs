//! Memory errors and leaks. `make test-valgrind` runs this, and more of the suite, under valgrind.

use redis::Value;

use crate::support::{Server, Traffic};

#[test]
#[ignore = "needs a server under valgrind"]
fn nothing_leaks() {
    let mut server = Server::with("appendonly yes");
    let mut client = server.client();
    for mut traffic in [Traffic::lasting(1), Traffic::fleeting(2)] {
        traffic.send(&mut client, 10_000);
        client.pipeline::<Value>(["RL.TOP", "INFO rl", "SET text hello"]);
        for refused in [
            "RL.FIXED text 1",
            "RL.HIT text 1/s",
            "RL.MHIT k 1/s j 5r/s EACH",
            "RL.USAGE text",
            "RL.ALL k NEITHER 1",
            "RL.SLIDE k k 1 1 1",
        ] {
            client.error(refused);
        }
        client.run("FLUSHALL");
    }
    let status = server.shut_down("NOSAVE");
    assert!(server.log().contains("ERROR SUMMARY: 0 errors"));
    assert!(status.success());
}
