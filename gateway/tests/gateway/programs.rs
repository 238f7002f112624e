//! How `make test` gets the proxies and promtool, whose packages would start public services.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use crate::support::in_repository;

/// Stands in for apt and dpkg. As in Debian 12, promtool has no package of its own.
const MOCKS: [(&str, &str); 2] = [
    (
        "apt-get",
        r#"echo "$1 $3" >>"$ROOT/log"; [ "$3" != promtool ] && : >"$3_1.deb""#,
    ),
    (
        "dpkg-deb",
        "mkdir -p usr/bin; for p in caddy promtool; do : >usr/bin/$p; chmod +x usr/bin/$p; done",
    ),
];

#[test]
fn a_program_with_a_service_is_unpacked_once_and_never_installed() {
    let folder = TempDir::new().unwrap();
    let bin = folder.path().join("bin");
    fs::create_dir(&bin).unwrap();
    fs::copy(in_repository("scripts/need.sh"), bin.join("need.sh")).unwrap();
    for (name, body) in MOCKS {
        fs::write(bin.join(name), format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(bin.join(name), Permissions::from_mode(0o755)).unwrap();
    }
    let script = r#"for p in sh id dirname mktemp mkdir mv rm chmod; do ln -s "$(command -v $p)" bin; done
        PATH=$ROOT/bin; sh bin/need.sh caddy promtool && sh bin/need.sh caddy promtool"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).env("ROOT", folder.path());
    let output = shell.current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    assert_eq!(
        log,
        "download caddy\ndownload promtool\ndownload prometheus\n"
    );
    assert!(folder.path().join("target/programs/promtool").is_file());
}
