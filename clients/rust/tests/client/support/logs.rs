//! What the crate logs. Tests run side by side, so each looks for something of its own.

use std::io;
use std::sync::{Mutex, Once};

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

pub fn lines_with(texts: &[&str]) -> usize {
    let log = LOG.lock().unwrap();
    let has_all = |line: &&str| texts.iter().all(|text| line.contains(text));
    String::from_utf8_lossy(&log)
        .lines()
        .filter(has_all)
        .count()
}
