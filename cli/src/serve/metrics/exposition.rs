//! Prometheus's text format.

use std::fmt::{Display, Write};

#[derive(Default)]
pub struct Exposition {
    text: String,
    /// The metric that samples are being added to.
    name: String,
}

impl Exposition {
    /// `kind` is `counter`, `gauge` or `histogram`.
    pub fn metric(&mut self, name: &str, kind: &str, help: &str) {
        _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self.name = name.into();
    }

    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.histogram_sample("", labels, value);
    }

    /// `part` is `_bucket`, `_sum` or `_count`.
    pub fn histogram_sample(&mut self, part: &str, labels: &[(&str, &str)], value: impl Display) {
        let pair = |(name, value): &(&str, &str)| {
            let value = value.replace('\\', r"\\").replace('"', "\\\"");
            format!("{name}=\"{}\"", value.replace('\n', r"\n"))
        };
        let pairs = labels.iter().map(pair).collect::<Vec<_>>().join(",");
        let name = &self.name;
        _ = match labels {
            [] => writeln!(self.text, "{name}{part} {value}"),
            _ => writeln!(self.text, "{name}{part}{{{pairs}}} {value}"),
        };
    }

    pub fn into_text(self) -> String {
        self.text
    }
}
