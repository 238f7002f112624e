//! A changed file is picked up without a signal.

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use crate::setup::{Gateway, limit};
use crate::support::eventually;

fn shown_limit(gateway: &Gateway) -> Option<u64> {
    gateway.check("GET /").number("X-RateLimit-Limit")
}

#[test]
fn a_config_map_is_followed_through_a_bad_version_to_a_good_one() {
    let gateway = Gateway::start_on_config_map(&limit("a=10000/hour"));
    gateway.swap_config_map(&limit("a=1/fortnight"));
    eventually("the file is refused", || {
        gateway.metric("rl_gateway_last_reload_successful") == Some(0)
    });
    assert_eq!(shown_limit(&gateway), Some(10_000));
    gateway.swap_config_map(&limit("a=20000/hour"));
    eventually("the file is read", || shown_limit(&gateway) == Some(20_000));
    assert_eq!(gateway.log().matches("keeping the running").count(), 1);
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_is_not_read_while_its_writer_pauses_at_a_good_place() {
    let gateway = Gateway::start(&limit("a=10000/hour"));
    let path = gateway.folder.path().join("rl.toml");
    // A new file under the old name, which is how `install` writes.
    fs::remove_file(&path).unwrap();
    let mut file = File::create(path).unwrap();
    write!(file, "listen = 0{}", limit("a=30000/hour")).unwrap();
    sleep(Duration::from_millis(3500));
    assert_eq!(shown_limit(&gateway), Some(10_000));

    write!(file, "{}", limit("b=20000/hour")).unwrap();
    drop(file);
    eventually("the file is read", || shown_limit(&gateway) == Some(20_000));
}
