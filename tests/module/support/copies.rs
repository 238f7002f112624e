//! Compares a server's data with a copy of it.

use std::collections::BTreeMap;

use super::{Entry, Server};

/// The keys of a server, each with its value and expiry.
pub struct Original {
    entries: BTreeMap<Vec<u8>, Entry>,
    /// Early releases of Redis 6.2 and 7.0 let a module set only relative expiries, so a key may
    /// outlive its copies by as long as the process was held up in that call.
    slack: i64,
}

impl Original {
    pub fn of(server: &Server) -> Self {
        let entries = server.client().snapshot();
        assert!(!entries.is_empty());
        // Only a policy value of format 2 may hold an override that never ends.
        assert!(
            entries
                .values()
                .all(|it| it.expires_at.is_some() || it.value.starts_with(b"RLP\x02"))
        );
        let slack = if server.version() >= [7, 0, 5] {
            0
        } else {
            5000
        };
        Self { entries, slack }
    }

    pub fn with_slack(self, slack: i64) -> Self {
        Self { slack, ..self }
    }

    #[track_caller]
    pub fn assert_same_in(&self, copy: &Server) {
        let copy = copy.client().snapshot();
        let names = |entries: &BTreeMap<Vec<u8>, Entry>| -> Vec<_> {
            (entries.keys().map(|key| key.escape_ascii().to_string())).collect()
        };
        assert_eq!(names(&self.entries), names(&copy));
        for ((key, original), copy) in self.entries.iter().zip(copy.values()) {
            let key = key.escape_ascii();
            assert_eq!(original.value, copy.value, "the value of {key}");
            let apart = original.expires_at.unwrap_or(0) - copy.expires_at.unwrap_or(0);
            assert!(apart.abs() <= self.slack, "{key} expires {apart} ms apart");
        }
    }
}
