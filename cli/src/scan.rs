//! Goes through the keys of every primary, gently enough for servers in use.

use std::time::Instant;

use anyhow::Result;

use crate::output;
use crate::store::{Link, Store};

/// The keys that one `SCAN` looks at. Work on so few holds a server for a few milliseconds.
const PAGE: u64 = 250;

/// Calls `visit` with each page of the keys that are the store's prefix followed by `pattern`. As
/// with `SCAN`, a key may come twice.
pub async fn scan(
    store: &Store,
    pattern: &str,
    mut visit: impl AsyncFnMut(&mut Link, Vec<Vec<u8>>) -> Result<()>,
) -> Result<()> {
    let pattern = literal(&store.prefix) + pattern;
    let progress = output::progress("{wide_bar} {human_pos} of {human_len} keys", Some(0));
    let mut links = Vec::new();
    for server in store.primaries().await? {
        let mut link = Link::open(&server).await?;
        progress.inc_length(link.query(&redis::cmd("DBSIZE")).await?);
        links.push(link);
    }
    for mut link in links {
        let mut cursor = 0_u64;
        loop {
            let started = Instant::now();
            let options = ("MATCH", &pattern, "COUNT", PAGE, "TYPE", "string");
            let keys;
            (cursor, keys) = link
                .query(redis::cmd("SCAN").arg(cursor).arg(options))
                .await?;
            visit(&mut link, keys).await?;
            progress.set_position((progress.position() + PAGE).min(progress.length().unwrap_or(0)));
            if cursor == 0 {
                break;
            }
            // Resting as long as the page took leaves the server at least half of its time.
            tokio::time::sleep(started.elapsed()).await;
        }
    }
    Ok(())
}

/// The glob pattern that matches `text` alone.
fn literal(text: &str) -> String {
    let mut pattern = String::new();
    for character in text.chars() {
        if "\\*?[]".contains(character) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern
}
