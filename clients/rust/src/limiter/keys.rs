//! The key scheme that every client shares.

use std::time::{Duration, SystemTime};

use super::identity::Identity;
use super::period;
use super::rule::{Algorithm, Rule};
use crate::command::Slide;

/// The keys of one rule for one identity at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Keys {
    /// The rule's state, or its present counter.
    pub key: String,
    /// The counter of the window before, for [`Algorithm::Slide`].
    pub previous_key: Option<String>,
    /// The command's window: the rate's own or, for [`Algorithm::Quota`], the time left.
    pub window: Duration,
    /// The length of `key` without the suffix that changes with time.
    stem: usize,
}

impl Keys {
    /// The keys that a limiter with this `prefix` uses at `now`.
    ///
    /// ```
    /// use redis_rl::{Identity, Keys, Rule};
    /// use std::time::SystemTime;
    ///
    /// let rule = Rule::new("100/minute")?;
    /// let keys = Keys::new("rl:", &Identity::user("42"), &rule, SystemTime::now());
    /// assert_eq!(keys.key, "rl:{user:42}:log:60000");
    /// # Ok::<(), redis_rl::Error>(())
    /// ```
    pub fn new(prefix: &str, identity: &Identity, rule: &Rule, now: SystemTime) -> Self {
        Self::on_route(prefix, identity, rule, None, now)
    }

    /// `route` is the request's, for a per-route layer.
    pub(crate) fn on_route(
        prefix: &str,
        identity: &Identity,
        rule: &Rule,
        route: Option<&str>,
        now: SystemTime,
    ) -> Self {
        let mut key = String::with_capacity(prefix.len() + identity.as_str().len() + 48);
        key.extend([prefix, "{", identity.as_str(), "}:"]);
        push_rule_part(&mut key, rule, route);
        let mut keys = Self {
            stem: key.len(),
            key,
            previous_key: None,
            window: rule.rate().window(),
        };
        keys.move_to(rule, now);
        keys
    }

    /// The key that bans the identity from this rule while it exists.
    pub fn ban_key(&self) -> String {
        [self.stem(), ":ban"].concat()
    }

    pub(crate) fn stem(&self) -> &str {
        &self.key[..self.stem]
    }

    /// Moves to another key, for a rule whose key the same request has already drawn on.
    #[cfg(feature = "tower")]
    pub(crate) fn set_apart(&mut self, rule: &Rule, now: SystemTime) {
        self.key.truncate(self.stem);
        self.key.push_str(":again");
        self.stem = self.key.len();
        self.move_to(rule, now);
    }

    pub(crate) fn move_to(&mut self, rule: &Rule, now: SystemTime) {
        self.key.truncate(self.stem);
        match rule.spec.algorithm {
            Algorithm::Log | Algorithm::Bucket => {}
            Algorithm::Slide => {
                let index = Slide::index(self.window, now);
                let mut previous = String::with_capacity(self.key.capacity());
                previous.push_str(&self.key);
                push_number(&mut previous, i128::from(index) - 1);
                push_number(&mut self.key, index);
                self.previous_key = Some(previous);
            }
            Algorithm::Quota => {
                let now_ms = period::unix_ms(now);
                let end_ms = period::end_ms(&rule.spec, now_ms);
                push_number(&mut self.key, end_ms);
                self.window = Duration::from_millis(end_ms - now_ms);
            }
        }
    }
}

/// Neither HEAD, which runs the handler of GET, nor an invented method may buy another quota.
pub(crate) fn route_name(method: &str, template: &str) -> String {
    let method = match method {
        "HEAD" => "GET",
        "GET" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" | "CONNECT" | "TRACE" => method,
        _ => "OTHER",
    };
    [method, template].concat()
}

/// Two rules share a key if and only if this is equal.
pub(super) fn rule_part(rule: &Rule) -> String {
    let mut part = String::new();
    push_rule_part(&mut part, rule, None);
    part
}

fn push_rule_part(key: &mut String, rule: &Rule, route: Option<&str>) {
    let spec = &*rule.spec;
    key.push_str(spec.algorithm.name());
    if spec.algorithm == Algorithm::Quota && spec.rate.months > 0 {
        push_number(key, spec.rate.months);
        key.push_str("mo");
    } else {
        push_number(key, spec.rate.window_ms);
    }
    let route = route.or(spec.route.as_deref());
    for (label, text) in [(":name=", spec.name.as_deref()), (":route=", route)] {
        if let Some(text) = text {
            key.push_str(label);
            push_escaped(key, text);
        }
    }
    if spec.shadow {
        key.push_str(":shadow");
    }
}

fn push_number(key: &mut String, number: impl itoa::Integer) {
    key.push(':');
    key.push_str(itoa::Buffer::new().format(number));
}

fn push_escaped(key: &mut String, text: &str) {
    for character in text.chars() {
        match character {
            '%' => key.push_str("%25"),
            ':' => key.push_str("%3A"),
            other => key.push(other),
        }
    }
}
