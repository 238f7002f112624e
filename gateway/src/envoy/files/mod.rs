//! Finds the YAML files and reads their domains. Every fault is reported with its file and line.

mod domain;
mod yaml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use domain::Domain;
use domain::Room;

use super::limit::Defaults;
use crate::file::{self, Fault, Inputs, Text};

/// This also ends a loop of links.
const MAX_FOLDER_DEPTH: usize = 8;

pub type Domains = BTreeMap<String, Domain>;

/// The metrics of the `earlier` domains go on in the new ones.
pub fn read(
    config: &Text,
    defaults: Defaults,
    earlier: Option<&Domains>,
    inputs: &mut Inputs,
) -> file::Result<Domains> {
    if config.as_str().is_empty() {
        return Err(config.fault("config must name a YAML file, or a folder of them"));
    }
    let mut paths = Vec::new();
    find(config.as_str(), 0, inputs, &mut paths).map_err(|cause| config.fault(cause))?;
    // A failed deployment can leave an empty folder, which must not switch the limits off.
    if paths.is_empty() {
        return Err(config.fault(format_args!("{} has no files", config.as_str())));
    }
    let (mut domains, mut room) = (Domains::new(), Room::default());
    for path in paths {
        let text = text_of(&path).map_err(|cause| config.fault(cannot_read(&path, cause)))?;
        domain::read(&path, &text, defaults, earlier, &mut domains, &mut room).map_err(
            |yaml::Fault { line, cause }| {
                Fault::elsewhere(format_args!("{}, line {line}: {cause}", path.display()))
            },
        )?;
    }
    Ok(domains)
}

/// Adds a file to `found`, or all that a folder has. A ConfigMap keeps its own under dotted names.
fn find(
    named: &str,
    depth: usize,
    inputs: &mut Inputs,
    found: &mut Vec<PathBuf>,
) -> Result<(), String> {
    let path = inputs.add(named);
    if !path.is_dir() {
        found.push(path);
        return Ok(());
    }
    if depth == MAX_FOLDER_DEPTH {
        return Err(format!(
            "folders may be nested {depth} deep, and {named} is deeper"
        ));
    }
    let names = fs::read_dir(&path).and_then(|entries| {
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.collect::<io::Result<Vec<_>>>()
    });
    let mut names = names.map_err(|cause| cannot_read(&path, cause))?;
    names.sort();
    for name in names.iter().filter(|name| !name.starts_with('.')) {
        match path.join(name) {
            inner if inner.is_dir() => find(&format!("{named}/{name}"), depth + 1, inputs, found)?,
            file => found.push(file),
        }
    }
    Ok(())
}

fn text_of(path: &Path) -> io::Result<String> {
    // Opening a pipe would wait for ever.
    let about = path.metadata()?;
    if !about.is_file() {
        return Err(io::Error::other("it is no regular file"));
    }
    if about.len() > yaml::MAX_SIZE as u64 {
        return Err(io::Error::other(yaml::too_large()));
    }
    fs::read_to_string(path)
}

fn cannot_read(path: &Path, cause: io::Error) -> String {
    format!("cannot read {}: {cause}", path.display())
}
