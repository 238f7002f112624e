//! A gateway with a folder of YAML, a gRPC client for it, and Envoy.

mod envoy;
mod grpc;
mod upstream;

use std::fs;
use std::path::PathBuf;

pub use envoy::Envoy;
pub use grpc::{Answer, Client, descriptor, request};
use rl_gateway::envoy::messages::Descriptor;
use tempfile::TempDir;

use crate::setup::Gateway;
use crate::support::free_port;

/// A file of the domain `edge`.
pub fn edge(descriptors: &str) -> String {
    format!("domain: edge\ndescriptors:\n{descriptors}")
}

pub struct Service {
    pub gateway: Gateway,
    pub port: u16,
    rules: String,
    folder: TempDir,
}

impl Service {
    /// `settings` go at the top of the rules file, and `descriptors` into the domain `edge`.
    pub fn start(settings: &str, descriptors: &str) -> Self {
        Self::with_files(settings, "", &[("edge.yaml", &edge(descriptors))])
    }

    /// `table` has more fields of `[envoy]`.
    pub fn with_files(settings: &str, table: &str, files: &[(&str, &str)]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let config = folder.path().display();
        let rules = format!("{settings}\n[envoy]\nlisten = {port}\nconfig = '{config}'\n{table}");
        Self {
            gateway: Gateway::start(&rules),
            port,
            rules,
            folder,
        }
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port)
    }

    /// Each descriptor is like `route=checkout,user=ada`.
    pub fn call(&self, descriptors: &[&str]) -> Answer {
        self.send(descriptors.iter().map(|text| descriptor(text)))
    }

    pub fn send(&self, descriptors: impl IntoIterator<Item = Descriptor>) -> Answer {
        self.client().call(&request(descriptors)).unwrap()
    }

    /// What the caller has left, by a call that costs nothing.
    pub fn left(&self, entries: &str) -> u32 {
        self.send([costing(entries, 0)]).remaining()[0]
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a file in one step, without telling the gateway.
    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(".next"), text).unwrap();
        fs::rename(self.path(".next"), self.path(name)).unwrap();
    }

    /// Returns what the gateway logs about it.
    pub fn reload(&self, file: &str) -> String {
        self.write("edge.yaml", file);
        self.gateway.reload(&self.rules)
    }

    /// The count of a node of `edge`.
    pub fn decisions(&self, node: &str, outcome: &str) -> u64 {
        let labels = format!(r#"domain="edge",node="{node}",outcome="{outcome}""#);
        let series = format!("rl_envoy_decisions_total{{{labels}}}");
        self.gateway.metric(&series).unwrap_or(0)
    }

    pub fn receipts(&self, result: &str) -> u64 {
        let series = format!(r#"rl_envoy_receipts_total{{result="{result}"}}"#);
        self.gateway.metric(&series).unwrap()
    }
}

/// A descriptor with its own `hits_addend`.
pub fn costing(entries: &str, cost: u64) -> Descriptor {
    Descriptor {
        hits_addend: Some(cost),
        ..descriptor(entries)
    }
}
