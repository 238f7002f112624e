//! The forms without `LIMIT` give the replies of the Lua scripts that they replace.

use fastrand::Rng;

use crate::support::{Client, Server, seconds};

const SLIDE: &str = include_str!("../lua/slide.lua");
const SORTED_SET: &str = include_str!("../lua/zset.lua");

fn load(client: &mut Client, script: &str) -> String {
    client.send(redis::cmd("SCRIPT").arg("LOAD").arg(script))
}

#[test]
fn slide_replies_as_the_script_does() {
    let server = Server::start();
    let mut client = server.client();
    let script = load(&mut client, SLIDE);
    let mut rng = Rng::with_seed(1);
    for case in 0..5000 {
        let window = rng
            .choice([0.001, 0.1, 0.3, 1.0, 2.5, 60.0, 86_400.0])
            .unwrap();
        let now = match rng.u8(0..3) {
            0 => 1_740_000_000.0 + rng.f64() * 1e6,
            1 => f64::from(rng.u32(0..1000)) * window / 10.0,
            _ => 1_740_000_000.0 + f64::from(rng.u32(0..100_000)) / 4.0,
        };
        let idx = ((now / window).floor() + rng.choice([0.0, 0.0, 0.0, -1.0, 1.0]).unwrap()).abs();
        let size = rng.choice([1, 10, 1000, 1 << 51]).unwrap();
        let (previous, current) = (rng.u64(0..=size), rng.u64(0..=size));
        let arguments = match case % 2 {
            0 => format!("{window} {idx} {now}"),
            _ => format!("{window:.16e} {idx:.1} {now:E}"),
        };
        let replies: Vec<redis::Value> = client.pipeline([
            format!("SET {{t}}previous {previous} EX 600"),
            format!("SET {{t}}ours {current} EX 600"),
            format!("SET {{t}}theirs {current} EX 600"),
            format!("RL.SLIDE {{t}}ours {{t}}previous {arguments}"),
            format!("EVALSHA {script} 2 {{t}}theirs {{t}}previous {arguments}"),
        ]);
        assert_eq!(replies[3], replies[4], "{previous} {current} {arguments}");
    }
}

#[test]
fn slide_and_the_script_can_take_turns_on_the_same_keys() {
    let server = Server::start();
    let mut client = server.client();
    let script = load(&mut client, SLIDE);
    let mut rng = Rng::with_seed(2);
    let (mut now, mut shared, mut alone) = (1_740_000_000.0, Vec::new(), Vec::new());
    for _ in 0..5000 {
        now += rng.f64() * 9.0;
        let idx = (now / 600.0) as i64;
        let rest = |name| format!("{{t}}{name}:{idx} {{t}}{name}:{} 600 {idx} {now}", idx - 1);
        shared.push(match rng.bool() {
            true => format!("RL.SLIDE {}", rest("shared")),
            false => format!("EVALSHA {script} 2 {}", rest("shared")),
        });
        alone.push(format!("EVALSHA {script} 2 {}", rest("alone")));
    }
    assert_eq!(
        client.pipeline::<i64>(shared),
        client.pipeline::<i64>(alone)
    );
}

/// One hit opens a window, 99 end it, and 100 more follow just over the boundary. A script's
/// counter expires one window after that first hit, which lets all of them through.
#[test]
fn slide_has_no_burst_at_the_boundary() {
    let server = Server::start();
    let mut client = server.client();
    let script = format!("EVALSHA {} 2", load(&mut client, SLIDE));
    let mut admitted = |command: &str| {
        client.run("FLUSHALL");
        let first = std::iter::once("{t}k:0 {t}k:-1 600 0 0");
        let before = first.chain(std::iter::repeat_n("{t}k:0 {t}k:-1 600 0 599", 99));
        let mut counts: Vec<i64> = client.pipeline(before.map(|rest| format!("{command} {rest}")));
        let ttl_after_boundary = client.int("PTTL {t}k:0") - 601_000;
        client.run(&format!("PEXPIRE {{t}}k:0 {ttl_after_boundary}"));
        counts.extend(
            client.pipeline::<i64>(vec![format!("{command} {{t}}k:1 {{t}}k:0 600 1 601"); 100]),
        );
        counts.iter().filter(|&&count| count <= 100).count()
    };
    assert_eq!(admitted(&script), 200);
    assert_eq!(admitted("RL.SLIDE"), 101);
}

#[test]
fn fixed_replies_as_a_sorted_set_does() {
    let server = Server::start();
    let mut client = server.client();
    let script = load(&mut client, SORTED_SET);
    let mut rng = Rng::with_seed(3);
    let (mut now, mut ours, mut theirs) = (1_740_000_000_000, Vec::new(), Vec::new());
    for _ in 0..10_000 {
        now += match rng.u16(0..1000) {
            0 => rng.i64(0..900_000),
            1..200 => 0,
            _ => 100 * rng.i64(0..20),
        };
        ours.push(format!("RL.FIXED ours 600 NOW {}", seconds(now)));
        theirs.push(format!("EVALSHA {script} 1 theirs 600 {}", seconds(now)));
    }
    assert_eq!(client.pipeline::<i64>(ours), client.pipeline::<i64>(theirs));
}
