//! Reads settings as people type them, and names the setting when one is wrong.

use rl_core::{MAX_COUNT, MAX_DURATION, number, policy};

use crate::{Error, Result};

/// An option's name without regard to its language's style: `trustedHops` is `trustedhops`.
pub(crate) fn plain_name(name: &str) -> String {
    name.trim().replace(['_', '-'], "").to_ascii_lowercase()
}

/// A whole number from 0 to 2^53 - 1.
pub fn count(setting: &str, text: &str) -> Result<u64> {
    count_up_to(setting, text, MAX_COUNT)
}

pub(crate) fn count_up_to(setting: &str, text: &str, most: u64) -> Result<u64> {
    let count = number::count(text.trim().as_bytes(), setting).ok();
    (count.filter(|count| *count <= most)).ok_or_else(|| {
        Error::bad(
            setting,
            text,
            format_args!("a whole number from 0 to {most}"),
        )
    })
}

/// Seconds, or a count and a unit such as `15m`, in milliseconds.
pub fn duration_ms(setting: &str, text: &str, least_ms: u64) -> Result<u64> {
    let ms = match text.trim().parse::<f64>() {
        Ok(seconds) => (seconds * 1000.0 >= least_ms as f64).then(|| number::to_ms(seconds)),
        Err(_) => policy::parse_duration(text).ok(),
    };
    ms.filter(|ms| *ms <= MAX_DURATION).ok_or_else(|| {
        let least = seconds_text(least_ms);
        Error::bad(
            setting,
            text,
            format_args!("seconds, from {least} to 366 days"),
        )
    })
}

/// Unix seconds, in milliseconds.
pub fn unix_ms(setting: &str, text: &str) -> Result<u64> {
    number::unix_ms(text.trim().as_bytes(), setting)
        .map_err(|_| Error::bad(setting, text, "a date or Unix seconds"))
}

pub fn switch(setting: &str, text: &str) -> Result<bool> {
    match &*text.trim().to_ascii_lowercase() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(Error::bad(setting, text, "true or false")),
    }
}

pub(crate) fn choice<T: Copy>(setting: &str, text: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = (choices.iter()).find(|(word, _)| text.trim().eq_ignore_ascii_case(word));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        Error::bad(setting, text, format_args!("one of {}", words.join(", ")))
    })
}

/// The name of an HTTP header, in lower case.
pub fn header_name(setting: &str, text: &str) -> Result<String> {
    let name = text.trim();
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    match !name.is_empty() && name.bytes().all(is_token) {
        true => Ok(name.to_ascii_lowercase()),
        false => Err(Error::bad(setting, text, "a header name")),
    }
}

/// The entries of a list with commas.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    (text.split(',').map(str::trim)).filter(|item| !item.is_empty())
}

/// A time or a duration as the module's commands take it.
pub(crate) fn seconds_text(ms: u64) -> String {
    match ms % 1000 {
        0 => (ms / 1000).to_string(),
        rest => format!("{}.{rest:03}", ms / 1000),
    }
}
