//! The commands from redis-cli, as a new user would try them.

use crate::support::Server;

#[test]
fn every_command_answers_redis_cli() {
    let server = Server::start();
    for (command, printed) in [
        ("RL.SLIDE {s}:1 {s}:0 60 1 90", "1"),
        ("RL.SLIDE {s}:1 {s}:0 60 1 90 LIMIT 5", "1,3,0,90000"),
        ("RL.FIXED f 60 NOW 100", "1"),
        ("rl.fixed f 60 now 101 limit 1", "0,0,59000,59000"),
        ("RL.BUCKET b 60 LIMIT 6 BURST 2", "1,1,0,10000"),
        ("RL.QUOTA q 60 LIMIT 5 COST 2", "1,3,0,60000"),
        (
            "RL.ALL a QUOTA 9 LIMIT 2 AND {a}c FIXED 7 LIMIT 3",
            "1,0,1,1,0,9000,1,2,0,7000",
        ),
        ("RL.TOP", "\"f\",1"),
    ] {
        assert_eq!(server.cli(&format!("--csv {command}")), printed);
    }
}
