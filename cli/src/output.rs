//! Reports on standard output, for people or for programs. Warnings and progress go to standard
//! error.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use comfy_table::{CellAlignment, presets};
use console::style;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::text::printable_message;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON, for programs
    #[arg(long, global = true, display_order = 102)]
    pub json: bool,
}

impl Output {
    /// The texts in `report` must be [`printable`] already.
    pub fn print(self, report: &(impl Serialize + Display)) -> Result<()> {
        let text = match self.json {
            true => serde_json::to_string(report)?,
            false => report.to_string(),
        };
        Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
    }
}

pub fn warn(message: impl Display) {
    let label = style("warning:").for_stderr().yellow().bold();
    _ = writeln!(io::stderr(), "{label} {message}");
}

/// An error may quote a key, a log or a server, so its text is made printable here.
pub fn print_error(error: &anyhow::Error) {
    let label = style("error:").for_stderr().red().bold();
    let message = printable_message(&format!("{error:#}"));
    _ = writeln!(io::stderr(), "{label} {message}");
}

/// Columns without borders. A heading that starts with `>` makes its column flush right.
pub struct Table(comfy_table::Table);

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(headings.iter().map(|text| text.trim_start_matches('>')));
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 2));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.0.add_row(cells);
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.0.trim_fmt())
    }
}

/// It shows only on a terminal, and is gone when it is dropped.
pub fn progress(template: &str, length: Option<u64>) -> ProgressBar {
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(ProgressStyle::with_template(template).expect("a valid template"))
        .with_finish(ProgressFinish::AndClear)
}

/// A bar for `part` of `whole`. It is empty only at 0, and full only from `whole` on.
pub fn bar(part: u64, whole: u64) -> String {
    const WIDTH: u128 = 20;
    let filled = match part {
        _ if part >= whole => WIDTH,
        0 => 0,
        _ => (u128::from(part) * WIDTH / u128::from(whole)).max(1),
    };
    "█".repeat(filled as usize) + &"·".repeat((WIDTH - filled) as usize)
}

/// The two largest units of a duration, which is first rounded up to the smaller of them.
pub fn duration(milliseconds: u64) -> String {
    const SECOND: u64 = 1000;
    const MINUTE: u64 = 60 * SECOND;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;
    let rounded = milliseconds.next_multiple_of(match milliseconds {
        ..SECOND => 1,
        SECOND..HOUR => SECOND,
        HOUR..DAY => MINUTE,
        DAY.. => HOUR,
    });
    // Days are counted here, since humantime would go on to months of 30.44 days.
    let rest = humantime::format_duration(Duration::from_millis(rounded % DAY));
    match (rounded / DAY, rounded % DAY) {
        (0, _) => rest.to_string(),
        (days, 0) => format!("{days}d"),
        (days, _) => format!("{days}d {rest}"),
    }
}

/// With commas between the thousands.
pub fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

/// Such as `1 key` and `1,200 keys`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", HumanCount(count))
}

pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        share if part > 0 && share < 0.01 => "<0.01%".into(),
        share => format!("{share:.2}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_rounded_up_to_two_units() {
        let shown = [
            250,
            59_001,
            61_000,
            3_599_990,
            3_660_001,
            86_399_000,
            3_459_600_000,
        ];
        let expected = ["250ms", "1m", "1m 1s", "1h", "1h 2m", "1d", "40d 1h"];
        assert_eq!(shown.map(duration), expected);
    }

    #[test]
    fn a_bar_is_full_only_at_the_limit() {
        let filled = |(part, whole)| bar(part, whole).matches('█').count();
        let cases = [(0, 9), (1, 999), (998, 999), (9, 9), (99, 9), (0, 0)];
        assert_eq!(cases.map(filled), [0, 1, 19, 20, 20, 20]);
    }
}
