//! Chooses the requests that a replay counts, as the gateway chooses those of a limit.

use anyhow::{Result, ensure};
use http::Method;

use super::line::{Format, Request};
use rl_gateway::matching::{Methods, PathPattern, Readings};

#[derive(clap::Args)]
pub struct Filter {
    /// Count only this path, or those that start like it if it ends in *. May be repeated
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<PathPattern>,

    /// Count only these methods, such as POST or POST,PUT
    #[arg(long = "method", value_name = "METHODS")]
    #[arg(value_parser = |text: &str| Methods::parse(&[text.into()]))]
    methods: Vec<Methods>,
}

impl Filter {
    pub fn check(&self, format: &Format) -> Result<()> {
        let lacks_paths = "--path needs $request or $request_uri in --format";
        ensure!(self.paths.is_empty() || format.has_paths(), lacks_paths);
        let lacks_methods = "--method needs $request or $request_method in --format";
        ensure!(
            self.methods.is_empty() || format.has_methods(),
            lacks_methods
        );
        Ok(())
    }

    pub fn admits(&self, request: &Request) -> bool {
        (self.methods.is_empty() || self.has_method(&request.method))
            && (self.paths.is_empty() || self.has_path(&request.target))
    }

    pub fn why_nothing_passed(&self) -> &'static str {
        match self.paths.is_empty() && self.methods.is_empty() {
            true => "the log is empty",
            false => "no request has that path and method. End a path in * to match what follows",
        }
    }

    fn has_method(&self, method: &[u8]) -> bool {
        let method = Method::from_bytes(method);
        method.is_ok_and(|method| self.methods.iter().any(|given| given.contain(&method)))
    }

    fn has_path(&self, target: &[u8]) -> bool {
        let mut path = target.split(|&byte| byte == b'?').next().unwrap_or(target);
        // A target may be a whole URL, whose path follows the second slash and the host.
        if !path.starts_with(b"/") {
            let mut parts = path.splitn(4, |&byte| byte == b'/').skip(2);
            let Some(_host) = parts.next() else {
                return false;
            };
            path = parts.next().unwrap_or_default();
        }
        let readings = Readings::of(path);
        self.paths.iter().any(|pattern| pattern.matches(&readings))
    }
}
