//! What the program says about itself.

use crate::support::rl;

#[test]
fn the_version_is_the_workspaces() {
    let output = rl().arg("--version").output().unwrap();
    let expected = format!("rl {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
}
