//! A private authority, and servers that demand a client certificate as Redis does by default.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::Server;

/// Stands for [`Server::tls_port`] in a configuration.
pub(super) const PORT: &str = "{tls_port}";

/// Has signed one certificate for servers and one for clients.
pub struct Authority {
    directory: TempDir,
}

impl Authority {
    /// The servers' certificate is for `localhost` and `127.0.0.1`.
    pub fn for_name_and_address() -> Self {
        Self::signing("DNS:localhost,IP:127.0.0.1")
    }

    /// The servers' certificate is for `localhost` alone.
    pub fn for_name_only() -> Self {
        Self::signing("DNS:localhost")
    }

    fn signing(server_names: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let openssl = |arguments: String| {
            let mut command = Command::new("openssl");
            let command = command.args(arguments.split(' ')).current_dir(&directory);
            let output = command.output().expect("openssl must be installed");
            assert!(output.status.success(), "{output:?}");
        };
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
        openssl(format!(
            "req -x509 {key} -keyout ca.key -out ca.crt -subj /CN=authority -days 2"
        ));
        for (who, names) in [("server", server_names), ("client", "DNS:client.test")] {
            let extensions = format!("subjectAltName={names}\nauthorityKeyIdentifier=keyid");
            fs::write(directory.path().join("extensions"), extensions).unwrap();
            openssl(format!(
                "req {key} -keyout {who}.key -out request -subj /CN={who}"
            ));
            openssl(format!(
                "x509 -req -in request -CA ca.crt -CAkey ca.key -CAcreateserial -days 2 \
                 -extfile extensions -out {who}.crt"
            ));
        }
        Self { directory }
    }

    /// The path of `ca.crt`, `server.crt`, `server.key`, `client.crt` or `client.key`.
    pub fn file(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    /// Lines for a server, a node or a Sentinel. They open its [`Server::tls_port`], which
    /// replication and a cluster then use. The plain port stays open for the test's own commands.
    pub fn config(&self) -> String {
        let [ca, certificate, key] = ["ca.crt", "server.crt", "server.key"].map(|it| self.file(it));
        format!(
            "tls-port {PORT}\ntls-ca-cert-file {ca:?}\ntls-cert-file {certificate:?}\n\
             tls-key-file {key:?}\ntls-replication yes\ntls-cluster yes"
        )
    }

    /// What follows the `?` of a URL that trusts this authority and presents the certificate.
    pub fn query(&self) -> String {
        let [ca, certificate, key] = ["ca.crt", "client.crt", "client.key"].map(|it| self.file(it));
        format!("ssl_ca_certs={ca}&ssl_certfile={certificate}&ssl_keyfile={key}")
    }

    /// One server's URL, or a cluster's with these seeds.
    pub fn url<'a>(&self, servers: impl IntoIterator<Item = &'a Server>) -> String {
        let host = |server: &Server| format!("localhost:{}", server.tls_port);
        let hosts: Vec<_> = servers.into_iter().map(host).collect();
        format!("rediss://{}?{}", hosts.join(","), self.query())
    }
}
