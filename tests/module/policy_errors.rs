//! Bad policies, options, receipts and values get an error that names the cause, and change nothing.

use crate::errors::{each, refuses};
use crate::support::{Client, Server, receipt};

/// Every command, with `?` for a key.
const COMMANDS: [&str; 7] = [
    "RL.HIT ? 5/hour",
    "RL.MHIT k 5/hour ? 5/hour ''",
    "RL.USAGE ?",
    "RL.OVERRIDE ? 5/hour 9 60",
    "RL.BAN ? 60",
    "RL.RESET ?",
    "RL.RESET ? 5/hour",
];

/// A server in which the key `k` has some use.
fn start() -> (Server, Client) {
    let server = Server::standalone();
    let mut client = server.client();
    client.run("RL.HIT k 5/hour");
    (server, client)
}

fn owned<'a>(calls: &[(&str, &'a str)]) -> Vec<(String, &'a str)> {
    calls
        .iter()
        .map(|&(call, mention)| (call.into(), mention))
        .collect()
}

#[test]
fn bad_policies_in_every_command_that_takes_one() {
    let (_server, mut client) = start();
    let many: Vec<_> = (0..33).map(|limit| format!("{limit}/s")).collect();
    let (many, long) = (many.join(";"), format!("5/s{}", " ".repeat(16 << 10)));
    let policies = [
        ("", "empty"),
        (" ;, ", "empty"),
        ("5/hour; 100", "'100'"),
        ("5/hour; 0.5/s", "1/2s"),
        ("5r/s", "5/s"),
        ("1,000/hour", "comma"),
        ("5/fortnight", "fortnight"),
        ("5/367d", "366 days"),
        ("5/hour; 5 per 60m", "twice"),
        ("5/s ban 1m ban 2m", "twice"),
        ("5/s shadow ban 1m", "shadow"),
        ("5/s lease 1m", "concurrent"),
        ("65537 concurrent", "65536"),
        ("5/day quota in Mars/Olympus", "Mars/Olympus"),
        ("5/s\r\n+OK %s%n", "\\r\\n"),
        (&many, "32 rules"),
        (&long, "16 KiB"),
    ];
    for command in [
        "RL.HIT k ?",
        "RL.MHIT k 5/hour j ? ''",
        "RL.OVERRIDE k ? 9 60",
        "RL.RESET k ?",
    ] {
        let calls = policies
            .map(|(policy, mention)| (command.replace('?', &format!("'{policy}'")), mention));
        refuses(&mut client, "ERR", &calls);
    }
    let error = client.error_of(redis::cmd("RL.HIT").arg(("k", b"5/s on \xff")));
    assert_eq!(error, "ERR a policy must be UTF-8");
}

#[test]
fn bad_numbers() {
    let (_server, mut client) = start();
    let counts = [
        ("RL.HIT k 5/hour COST ?", "COST"),
        ("RL.HIT k a=5/hour COST a=?", "COST"),
        ("RL.MHIT k 5/hour 'COST ?'", "COST"),
        ("RL.HIT k '5/hour limit ?'", "limit"),
        ("RL.OVERRIDE k 5/hour ? 60", "limit"),
    ];
    let spans = [
        ("RL.HIT k 5/hour WAIT ?", "WAIT"),
        ("RL.OVERRIDE k 5/hour 9 ?", "seconds"),
        ("RL.BAN k ?", "seconds"),
    ];
    let times = [
        ("RL.HIT k 5/hour NOW ?", "NOW"),
        ("RL.HIT k '5/hour quota until ?'", "until"),
        ("RL.USAGE k NOW ?", "NOW"),
        ("RL.OVERRIDE k 5/hour 9 60 NOW ?", "NOW"),
        ("RL.BAN k 60 NOW ?", "NOW"),
    ];
    let never = "-1 nan inf 1e999 abc 0x10 9223372036854775807";
    refuses(
        &mut client,
        "ERR",
        &each(&counts, &format!("{never} 1.5 9007199254740992")),
    );
    refuses(
        &mut client,
        "ERR",
        &each(&spans, &format!("{never} 31622401")),
    );
    refuses(
        &mut client,
        "ERR",
        &each(&times, &format!("{never} 1740000000000")),
    );
    // Rounded to 0, it would lift the ban.
    refuses(&mut client, "ERR", &each(&spans[1..], "0.0001"));
}

#[test]
fn bad_options() {
    let (_server, mut client) = start();
    let seventeen: Vec<_> = (0..17).map(|limit| format!("{limit}/s")).collect();
    let too_many = format!("RL.MHIT k {0} j {0} ''", seventeen.join(";"));
    let calls = [
        ("RL.HIT k", ""),
        ("RL.HIT k 5/hour COST", "COST"),
        ("RL.HIT k 5/hour COST 1 COST 1", "twice"),
        ("RL.HIT k a=5/hour COST a=1 COST a=2", "twice"),
        ("RL.HIT k a=5/hour COST A=1", "'A'"),
        ("RL.HIT k 'a=5 concurrent' COST a=1", "no rate"),
        ("RL.HIT k 5/hour EACH EACH", "twice"),
        ("RL.HIT k 5/hour PEEK FORCE", "PEEK"),
        ("RL.HIT k 5/hour WAIT 1 PEEK", "PEEK"),
        ("RL.HIT k 5/hour REFUND", "REFUND"),
        ("RL.HIT k 5/hour quota", "quota"),
        ("RL.HIT k 5/hour SETTLE -", "COST"),
        ("RL.HIT k 5/hour RELEASE", "RELEASE"),
        (
            "RL.HIT k '5/hour; 5/day quota until 99999999999'",
            "366 days",
        ),
        ("RL.HIT k '9/s; 5/hour' COST 9007199254740991 FORCE", "2^53"),
        ("RL.MHIT k 5/hour", "number of arguments"),
        ("RL.MHIT k 5/hour j 5/hour", "number of arguments"),
        ("RL.MHIT k 5/hour k 9/hour ''", "different"),
        ("RL.MHIT k 5/hour 'WAIT 1'", "WAIT"),
        (&too_many, "32 rules"),
        ("RL.USAGE", ""),
        ("RL.USAGE k 5/hour", "5/hour"),
        ("RL.OVERRIDE k 5/hour 9", ""),
        ("RL.OVERRIDE k 5/hour;9/hour 9 60", "one rule"),
        ("RL.OVERRIDE k '5 concurrent' 65537 60", "65536"),
        ("RL.BAN k", ""),
        ("RL.BAN k 60 NOW 1 NOW 1", "twice"),
        ("RL.RESET", ""),
        ("RL.RESET k 5/hour NOW 1", "number of arguments"),
    ];
    refuses(&mut client, "ERR", &owned(&calls));
}

#[test]
fn receipts_that_are_malformed_or_for_another_hit() {
    let (_server, mut client) = start();
    let good = receipt(&client.call("RL.HIT k '5/hour; 5 concurrent' EACH")).unwrap();
    for mode in ["COST 0 SETTLE", "RENEW", "RELEASE"] {
        let call = format!("RL.HIT k '5/hour; 5 concurrent' {mode} ?");
        let malformed = format!("'' -- AQ ==== {good}A {} {}", &good[1..], "A".repeat(3000));
        refuses(&mut client, "ERR", &each(&[(&call, "receipt")], &malformed));
        let others = [
            "j '5/hour; 5 concurrent'",
            "k 5/hour",
            "k '5 concurrent; 5/hour'",
            "k '6/hour; 5 concurrent'",
        ];
        let calls = others.map(|other| (format!("RL.HIT {other} {mode} {good}"), "receipt"));
        refuses(&mut client, "ERR", &calls);
    }
}

#[test]
fn values_that_are_foreign_newer_or_damaged() {
    let (_server, mut client) = start();
    let sound: Vec<u8> = client.call("GET k");
    let with = |at: usize, byte| [&sound[..at], &[byte], &sound[at + 1..]].concat();
    for (key, value) in [
        ("newer", with(3, 3)),
        ("longer", [&sound[..], b"x"].concat()),
        ("no-size", with(19, 0)),
        ("oversize", with(20, 1)),
        ("long-id", with(22, 120)),
        ("long-head", with(23 + usize::from(sound[22]), 255)),
    ] {
        client.send::<()>(redis::cmd("SET").arg((key, value)));
    }
    client.pipeline::<redis::Value>([
        "SET text hello",
        "SET empty ''",
        "RL.FIXED log 3600",
        "HSET hash a b",
    ]);
    for (keys, mention) in [
        ("text empty log", "did not write"),
        ("hash", "wrong kind of value"),
        ("newer", "format 3"),
        ("longer no-size oversize long-id long-head", "damaged"),
    ] {
        let mut calls = each(&COMMANDS.map(|command| (command, mention)), keys);
        calls.retain(|(call, _)| mention != "damaged" || !call.contains("RESET"));
        refuses(&mut client, "WRONGTYPE", &calls);
    }
    let primitives = [
        ("RL.FIXED k 60", "did not write"),
        ("RL.BUCKET k 60 LIMIT 1", "did not write"),
    ];
    refuses(&mut client, "WRONGTYPE", &owned(&primitives));
}
