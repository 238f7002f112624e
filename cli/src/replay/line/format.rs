//! Reads the lines that an nginx `log_format` describes.

use std::array;
use std::borrow::Cow;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use super::values::{
    Clock, address, hides_a_client, method_and_target, present, split_last, unescaped,
};
use super::{AMBIGUOUS, By, Cause, NO_FIELDS, Request, directive, json};

const NO_MATCH: Cause = "it doesn't match --format";
const NOT_JSON: Cause = "it is not valid JSON, which nginx writes only under escape=json";
const NO_TIME: Cause = "it has no time where --format has one";
const NOT_ENVOYS: Cause = "a caller has put a quote in it, or it needs --format";
const NO_FORWARDED: Cause = "its X-Forwarded-For has no address: set Envoy's use_remote_address";

/// Envoy's default format. It has no field for the peer, whom Envoy appends to `X-Forwarded-For`.
const ENVOY: &str = r#"[$time_iso8601] "$request" $status $details "$http_x_forwarded_for" "$http_user_agent" "$http_x_request_id" "$http_host" "$upstream_addr""#;

/// The variables that may give each value of a request, the best first.
const TIME: &[&str] = &["$msec", "$time_iso8601", "$time_local"];
const PEER: &[&str] = &["$remote_addr"];
const FORWARDED: &[&str] = &["$http_x_forwarded_for"];
const REQUEST: &[&str] = &["$request"];
const METHOD: &[&str] = &["$request_method"];
const TARGET: &[&str] = &["$request_uri", "$uri"];
/// Those, and the field that `--by` names.
const VALUES: usize = 7;

/// The text of a field. nginx writes a quote as `\x22`, and Apache and JSON as `\"`.
const ESCAPED: &str = r#"[^"\\]*(?:\\.[^"\\]*)*"#;
/// Envoy escapes nothing, so a line into which a caller has put a quote can't be read.
const UNESCAPED: &str = r#"[^"]*"#;

#[derive(Clone)]
pub struct Format {
    /// The variables, each with its `$`, and with the text before it or the name of its JSON field.
    fields: Vec<(String, String)>,
    /// The text after the last variable. `None` for JSON, whose fields may come in any order.
    end: Option<String>,
}

impl FromStr for Format {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut text = text.trim().to_owned();
        if text.starts_with("log_format") || text.starts_with('\'') {
            text = directive::format_of(&text).trim().to_owned();
        }
        let text = text.replace("$uri$is_args$args", "$request_uri");
        let format = Self::of_json(&text).unwrap_or_else(|| Self::of_text(&text));
        ensure!(
            format.position(TIME).is_some(),
            "it needs $time_local, $time_iso8601 or $msec. Single quotes keep them from the shell"
        );
        Ok(format)
    }
}

impl Format {
    fn of_text(text: &str) -> Self {
        let variables = regex::Regex::new(r"\$([A-Za-z0-9_]+)|\$\{([A-Za-z0-9_]+)\}");
        let (mut fields, mut end) = (Vec::new(), 0);
        let literal = |text: &str| text.replace(r"\t", "\t").replace(r#"\""#, "\"");
        for found in variables.expect("a valid pattern").captures_iter(text) {
            let (place, (_, [name])) = (found.get_match(), found.extract());
            let variable = format!("${}", name.to_ascii_lowercase());
            fields.push((variable, literal(&text[end..place.start()])));
            end = place.end();
        }
        let end = Some(literal(&text[end..]));
        Self { fields, end }
    }

    /// An object, in which each value is one variable or has none.
    fn of_json(text: &str) -> Option<Self> {
        let mut fields = Vec::new();
        let mut pending = vec![(String::new(), serde_json::from_str(text).ok()?)];
        while let Some((path, value)) = pending.pop() {
            match value {
                Value::Object(members) => pending.extend(
                    (members.into_iter()).map(|(name, value)| (format!("{path}.{name}"), value)),
                ),
                Value::String(text) if text.contains('$') => {
                    let mut inner = Self::of_text(&text);
                    let (variable, before) = inner.fields.pop()?;
                    if !(inner.fields.is_empty() && before.is_empty() && inner.end?.is_empty()) {
                        return None;
                    }
                    fields.push((variable, path.strip_prefix('.')?.to_owned()));
                }
                _ => {}
            }
        }
        Some(Self { fields, end: None })
    }

    fn position(&self, variables: &[&str]) -> Option<usize> {
        let position = |wanted| self.fields.iter().position(|(name, _)| name == wanted);
        variables.iter().find_map(position)
    }

    /// The variable that a JSON format has in the field of this name.
    pub fn variable_in(&self, field: &str) -> Option<&str> {
        let mut fields = self.fields.iter().filter(|_| self.end.is_none());
        let (variable, _) = fields.find(|(_, path)| path.eq_ignore_ascii_case(field))?;
        Some(variable)
    }

    pub fn has_paths(&self) -> bool {
        self.position(TARGET).or(self.position(REQUEST)).is_some()
    }

    pub fn has_methods(&self) -> bool {
        self.position(METHOD).or(self.position(REQUEST)).is_some()
    }

    pub fn reader(&self, by: &By) -> Result<Reader> {
        let mut format = self.clone();
        let name = by.variable();
        if self.end.is_none() && !name.starts_with('$') {
            format.fields.push((name.into(), name.into()));
        }
        let has_address = self.position(PEER).or(self.position(FORWARDED)).is_some();
        match by {
            By::Ip => ensure!(has_address, "--format needs $remote_addr, or --by a field"),
            _ => ensure!(format.position(&[name]).is_some(), "--format has no {name}"),
        }
        format.compile(name, ESCAPED)
    }

    fn compile(&self, name: &str, any_text: &str) -> Result<Reader> {
        let places = [TIME, PEER, FORWARDED, REQUEST, METHOD, TARGET, &[name]];
        let places = places.map(|variables| self.position(variables));
        let Some(end) = &self.end else {
            let path = |place: usize| self.fields[place].1.clone();
            return Ok(Reader::Json(Box::new(places.map(|place| place.map(path)))));
        };
        let [_, peer, forwarded, .., name] = places;
        let pattern = |swaps_greed| {
            let mut pattern = String::from("^");
            for (variable, before) in &self.fields {
                let shape = shape(variable).unwrap_or(any_text);
                pattern += &format!("{}({shape})", regex::escape(before));
            }
            let mut builder = RegexBuilder::new(&(pattern + &regex::escape(end) + "$"));
            let pattern = builder.unicode(false).swap_greed(swaps_greed).build();
            pattern.context("--format is too long")
        };
        Ok(Reader::Text {
            longest: pattern(false)?,
            shortest: pattern(true)?,
            places,
            user: self.position(&["$remote_user"]),
            ends_in_caller: end.is_empty()
                && [peer, forwarded, name].contains(&self.fields.len().checked_sub(1)),
        })
    }
}

/// What a variable can hold, where that tells it from its neighbours.
fn shape(variable: &str) -> Option<&'static str> {
    Some(match variable {
        "$time_local" => r"\d\d/\w{3}/[\d:.]+(?: [+-]\d{4})?",
        "$time_iso8601" => r"\d{4}-[\dTZ:.+-]+",
        "$msec" | "$request_time" => r"[\d.]+",
        "$status" | "$remote_port" | "$server_port" => r"\d+|-",
        "$remote_addr" => r"[\w:.%\[\]-]+",
        "$request_method" | "$scheme" => r"[\w-]*",
        "$host" | "$server_name" => r#"[^"/ ]*"#,
        "$request_uri" => r#"(?:[/*-]|https?://)(?:[^"\\ ]|\\.)*|"#,
        _ => return None,
    })
}

/// It finds the values of a request, in the order of [`Format::compile`].
#[derive(Clone)]
pub enum Reader {
    /// A field may hold the text that ends it. So a line is matched twice, with each field as long
    /// as it can be and as short, and counts only if the two agree.
    Text {
        longest: Regex,
        shortest: Regex,
        places: [Option<usize>; VALUES],
        user: Option<usize>,
        ends_in_caller: bool,
    },
    Json(Box<[Option<String>; VALUES]>),
}

impl Reader {
    pub fn of_envoy(by: &By) -> Self {
        (Format::of_text(ENVOY).compile(by.variable(), UNESCAPED)).expect("a valid format")
    }

    /// Whether a line that is cut short may still match, with another caller.
    pub fn ends_in_caller(&self) -> bool {
        matches!(self, Self::Text { ends_in_caller, .. } if *ends_in_caller)
    }

    pub fn read<'a>(&self, line: &'a [u8], clock: &mut Clock) -> Result<Request<'a>, Cause> {
        let [time, peer, forwarded, request, method, target, name] = self.values(line)?;
        if time.is_empty() {
            return Err(NO_TIME);
        }
        let (first_word, second_word) = method_and_target(&request);
        let or_word = |value: Cow<'a, [u8]>, word: &[u8]| match value.is_empty() {
            true => word.to_vec().into(),
            false => value,
        };
        // An IPv6 address has them before a port.
        let within_brackets = peer
            .strip_prefix(b"[")
            .and_then(|peer| peer.strip_suffix(b"]"));
        Ok(Request {
            time_ms: clock.read(&time)?,
            peer: address(within_brackets.unwrap_or(&peer)),
            forwarded,
            name,
            method: or_word(method, first_word),
            target: or_word(target, second_word),
            ..Request::default()
        })
    }

    pub fn read_envoy<'a>(
        &self,
        line: &'a [u8],
        clock: &mut Clock,
        by: &By,
    ) -> Result<Request<'a>, Cause> {
        let explained = |cause| match cause {
            NO_MATCH => NOT_ENVOYS,
            other => other,
        };
        let mut request = self.read(line, clock).map_err(explained)?;
        if matches!(
            (by, self),
            (
                By::Field(_),
                Self::Text {
                    places: [.., None],
                    ..
                }
            )
        ) {
            return Err(NO_FIELDS);
        }
        let (before, last) = split_last(&request.forwarded);
        request.peer = Some(address(last).ok_or(NO_FORWARDED)?);
        request.forwarded = before.to_vec().into();
        Ok(request)
    }

    /// One that the format or the line lacks is empty.
    fn values<'a>(&self, line: &'a [u8]) -> Result<[Cow<'a, [u8]>; VALUES], Cause> {
        match self {
            Self::Text {
                longest,
                shortest,
                places,
                user,
                ..
            } => {
                let one = longest.captures(line).ok_or(NO_MATCH)?;
                let other = shortest.captures(line).ok_or(NO_MATCH)?;
                let field = |place: Option<usize>| one.get(place? + 1);
                let value = |place| field(place).map_or(&b""[..], |found| found.as_bytes());
                // Equal values at different places may have a third reading between them.
                let agree = |&place: &usize| one.get(place + 1) == other.get(place + 1);
                if !places.iter().flatten().all(agree) || hides_a_client(value(*user)) {
                    return Err(AMBIGUOUS);
                }
                Ok(places.map(|place| present(unescaped(value(place)))))
            }
            Self::Json(paths) => {
                let line: Value = serde_json::from_slice(line).or(Err(NOT_JSON))?;
                Ok(array::from_fn(|index| {
                    let value = (paths[index].as_ref()).and_then(|path| json::find(&line, path));
                    present(value.map(json::text).unwrap_or_default().into())
                }))
            }
        }
    }
}
