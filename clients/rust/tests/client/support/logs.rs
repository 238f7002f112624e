//! What the crate logs. Tests run side by side, so each looks for something of its own.

use std::io;
use std::sync::{Mutex, Once};

use tracing::Instrument;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn capture() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing_subscriber::fmt().with_writer(|| Writer).init());
}

/// What `work` logs, for tests whose lines have nothing of their own to look for.
pub async fn of<T>(work: impl Future<Output = T>) -> (T, String) {
    capture();
    let mark = format!("mark{}", fastrand::u64(..));
    let result = work.instrument(tracing::warn_span!("test", mark)).await;
    let log = String::from_utf8_lossy(&LOG.lock().unwrap()).into_owned();
    let lines = log.lines().filter(|line| line.contains(&mark));
    (result, lines.collect::<Vec<_>>().join("\n"))
}

pub fn lines_with(texts: &[&str]) -> usize {
    let log = LOG.lock().unwrap();
    let has_all = |line: &&str| texts.iter().all(|text| line.contains(text));
    String::from_utf8_lossy(&log)
        .lines()
        .filter(has_all)
        .count()
}
