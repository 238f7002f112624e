//! One file, in the format of envoyproxy/ratelimit with `policy` and `on_error` added.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rl_client_core::setting::count;

use super::Domains;
use super::yaml::{self, Fields, Result, Value};
use crate::envoy::caller::REMOTE_ADDRESS;
use crate::envoy::counts::DomainCounts;
use crate::envoy::limit::{Defaults, Kind, Limit, unit_named};
use crate::envoy::messages::Unit;
use crate::envoy::receipt::{RELEASE, SETTLE};
use crate::envoy::tree::{Level, Node};

const MAX_NODES: usize = 50_000;
const MAX_LEVELS: usize = 16;
/// The bytes of the keys and values that lead to a node, which are its label in the metrics.
const MAX_LABEL: usize = 2048;

const FILE: &[&str] = &["domain", "descriptors", "name"];
const NODE: &[&str] = &[
    "key",
    "value",
    "descriptors",
    "policy",
    "rate_limit",
    "on_error",
    "shadow_mode",
    "share_threshold",
    "quota_mode",
    // These three have no effect.
    "detailed_metric",
    "value_to_metric",
    "metadata",
];
const RATE_LIMIT: &[&str] = &["unit", "requests_per_unit", "name", "replaces", "unlimited"];

pub struct Domain {
    pub root: Level,
    /// With their nodes' labels, in the order of the file.
    pub limits: Vec<(String, Arc<Limit>)>,
    pub counts: DomainCounts,
    file: PathBuf,
}

/// What the files may still take.
pub struct Room {
    bytes: usize,
    nodes: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self {
            bytes: yaml::MAX_SIZE,
            nodes: MAX_NODES,
        }
    }
}

/// Adds the domain of one file to `domains`.
pub fn read(
    file: &Path,
    text: &str,
    defaults: Defaults,
    earlier: Option<&Domains>,
    domains: &mut Domains,
    room: &mut Room,
) -> Result<()> {
    let document = yaml::parse(text, &mut room.bytes)?;
    let fields = document.fields("the file", FILE)?;
    let name = fields.text("domain")?;
    if name.is_empty() || name.len() > MAX_LABEL {
        let cause = format_args!("the file needs a domain, of up to {MAX_LABEL} bytes");
        return Err(fields.fault("domain", cause));
    }
    if let Some(first) = domains.get(name) {
        let cause = format!("the domain {name} is also in {}", first.file.display());
        return Err(fields.fault("domain", cause));
    }
    let earlier = earlier.and_then(|domains| Some(&domains.get(name)?.counts));
    let mut reader = Reader {
        defaults,
        room,
        earlier,
        counts: DomainCounts::after(earlier),
        limits: Vec::new(),
    };
    let domain = Domain {
        root: reader.level(&fields, "", 1)?,
        limits: reader.limits,
        counts: reader.counts,
        file: file.into(),
    };
    domains.insert(name.into(), domain);
    Ok(())
}

struct Reader<'a> {
    defaults: Defaults,
    room: &'a mut Room,
    earlier: Option<&'a DomainCounts>,
    counts: DomainCounts,
    limits: Vec<(String, Arc<Limit>)>,
}

impl Reader<'_> {
    /// The `descriptors` of a file or node. Their labels begin with `above`.
    fn level(&mut self, parent: &Fields, above: &str, depth: usize) -> Result<Level> {
        let mut level = Level::default();
        for written in parent.list("descriptors") {
            let fields = written.fields("a descriptor", NODE)?;
            let (key, value) = key_and_value(&fields)?;
            let label = match value.is_empty() {
                true => format!("{above}{key}"),
                false => format!("{above}{key}={value}"),
            };
            self.make_room(written, &label, depth)?;
            let node = Node {
                limit: self.limit(&fields, &label)?,
                share_threshold: fields.flag("share_threshold")?,
                below: self.level(&fields, &format!("{label},"), depth + 1)?,
            };
            if node.share_threshold && !value.contains('*') {
                let cause = "share_threshold needs a value with a *";
                return Err(fields.fault("share_threshold", cause));
            }
            if !level.add(key, &value, node) {
                return Err(fields.fault("key", format_args!("{label} is there twice")));
            }
        }
        Ok(level)
    }

    fn make_room(&mut self, node: &Value, label: &str, depth: usize) -> Result<()> {
        let cause = if depth > MAX_LEVELS {
            format!("descriptors may be nested {MAX_LEVELS} deep")
        } else if label.len() > MAX_LABEL {
            format!("the keys and values that lead to a descriptor may have {MAX_LABEL} bytes")
        } else if self.room.nodes == 0 {
            format!("the files may have {MAX_NODES} descriptors in all")
        } else {
            self.room.nodes -= 1;
            return Ok(());
        };
        Err(yaml::fault(node.line, cause))
    }

    fn limit(&mut self, node: &Fields, label: &str) -> Result<Option<Arc<Limit>>> {
        if node.flag("quota_mode")? {
            let cause = "rl has no quota_mode: any descriptor that is over its limit refuses";
            return Err(node.fault("quota_mode", cause));
        }
        let on_error = node.get("on_error").map(|it| it.read(str::parse));
        let defaults = Defaults {
            on_error: on_error.unwrap_or(Ok(self.defaults.on_error))?,
            shadow: node.flag("shadow_mode")? || self.defaults.shadow,
        };
        let (kind, name, replaces) = match (node.get("rate_limit"), node.get("policy")) {
            (None, None) => return Ok(None),
            (Some(field), None) => {
                let fields = field.value.fields("a rate_limit", RATE_LIMIT)?;
                let name = fields.text("name")?;
                (
                    rate_limit(&fields, defaults)?,
                    name,
                    replaced(&fields, name)?,
                )
            }
            (None, Some(field)) => {
                let kind = Kind::policy(&field.texts()?.join(";"), defaults);
                let kind = kind.map_err(|cause| node.fault("policy", cause))?;
                (kind, "", Vec::new())
            }
            (Some(_), Some(_)) => {
                return Err(node.fault("policy", "give a rate_limit or a policy, and not both"));
            }
        };
        let limit = Arc::new(Limit {
            kind,
            name: name.into(),
            replaces,
            counts: self.counts.add(label, self.earlier),
        });
        self.limits.push((label.into(), Arc::clone(&limit)));
        Ok(Some(limit))
    }
}

/// An address is respelt as a request's is.
fn key_and_value<'a>(node: &Fields<'a>) -> Result<(&'a str, String)> {
    let (key, value) = (node.text("key")?, node.text("value")?);
    match (key, value.parse::<IpAddr>()) {
        ("", _) => Err(node.fault("key", "a descriptor needs a key")),
        (SETTLE | RELEASE, _) => {
            let cause = format_args!("{key} is the key of a receipt, and needs no descriptor here");
            Err(node.fault("key", cause))
        }
        (REMOTE_ADDRESS, Ok(address)) => Ok((key, address.to_canonical().to_string())),
        _ => Ok((key, value.into())),
    }
}

fn rate_limit(fields: &Fields, defaults: Defaults) -> Result<Kind> {
    let unit = fields.get("unit").map(|field| field.read(unit_named));
    let number = |text: &str| count("requests_per_unit", &text.replace('_', ""));
    let requests = fields.get("requests_per_unit").map(|it| it.read(number));
    let requests = requests.unwrap_or(Ok(0))?;
    match (
        fields.flag("unlimited")?,
        unit.unwrap_or(Ok(Unit::Unknown))?,
    ) {
        (true, Unit::Unknown) => {
            Kind::unlimited(defaults).map_err(|cause| fields.fault("unlimited", cause))
        }
        (true, _) => Err(fields.fault("unit", "an unlimited rate_limit takes no unit")),
        (false, unit) => {
            Kind::rate_limit(requests, unit, defaults).map_err(|cause| fields.fault("unit", cause))
        }
    }
}

fn replaced(rate_limit: &Fields, own_name: &str) -> Result<Vec<String>> {
    let name = |entry: &Value| match entry.fields("replaces", &["name"])?.text("name")? {
        "" => Err(yaml::fault(
            entry.line,
            "each entry of replaces needs a name",
        )),
        name if name == own_name => Err(yaml::fault(entry.line, format!("{name} replaces itself"))),
        name => Ok(name.to_owned()),
    };
    rate_limit.list("replaces").iter().map(name).collect()
}
