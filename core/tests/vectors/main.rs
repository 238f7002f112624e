//! Writes `clients/vectors/policies.json`, which every client's parser and memory store is tested
//! against. The test fails if the file is out of date; `RL_WRITE_VECTORS=1` brings it up to date.

mod histories;
mod policies;

use std::{env, fs};

use serde_json::Value;

const ABOUT: &str = "Written by core/tests/vectors. Rules with the same id share a count. An \
    error must mention the given text. Each history starts on an empty store, and each step is the \
    time in Unix milliseconds, a command, and its reply or error. A receipt is written $n, where n \
    is the index of the step that gave it.";

/// One item to a line.
fn lines(items: &[Value]) -> String {
    let lines: Vec<_> = items.iter().map(Value::to_string).collect();
    format!("[\n{}\n]", lines.join(",\n"))
}

#[test]
fn the_shared_file_is_up_to_date() {
    let histories: Vec<_> = (histories::all().into_iter())
        .map(|(name, steps)| format!("{{\"name\":{name:?},\"steps\":{}}}", lines(&steps)))
        .collect();
    let text = format!(
        "{{\"about\":{ABOUT:?},\n\"policies\":{},\n\"bad_policies\":{},\n\"histories\":[\n{}\n]}}\n",
        lines(&policies::good()),
        lines(&policies::bad()),
        histories.join(",\n"),
    );
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../clients/vectors/policies.json"
    );
    if env::var_os("RL_WRITE_VECTORS").is_some() {
        fs::write(path, &text).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap() == text;
    assert!(
        is_current,
        "run this test with RL_WRITE_VECTORS=1, and review the change"
    );
}
