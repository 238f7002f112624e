//! One server's address, with what it takes to connect and log in.

use std::sync::Arc;

use redis::{
    ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, ProtocolVersion,
    RedisConnectionInfo, RedisError, RedisResult,
};
use rl_client_core::url::{Host, Login, RedisUrl, Servers, Tls};

use super::bad_setting;

/// The servers that the application named.
pub(crate) enum Layout {
    /// One server, or nodes of a cluster.
    Seeds(Vec<Endpoint>),
    /// The host of `primary` is the name that the Sentinels know it by.
    Sentinel {
        sentinels: Vec<Endpoint>,
        primary: Box<Endpoint>,
    },
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    info: ConnectionInfo,
    /// The URL's TLS options, if they go beyond what `info` holds.
    tls: Option<Arc<Tls>>,
}

impl Layout {
    /// Equal for layouts that lead to the same counts, as far as their addresses tell.
    pub fn location(&self) -> String {
        let (first, primary) = match self {
            Self::Seeds(seeds) => (seeds, None),
            Self::Sentinel { sentinels, primary } => (sentinels, Some(&**primary)),
        };
        let place = |it: &Endpoint| format!("{}/{}", it.address(), it.info.redis_settings().db());
        let mut places: Vec<_> = first.iter().chain(primary).map(place).collect();
        places.sort();
        places.join(",")
    }

    pub fn of(url: &RedisUrl) -> RedisResult<Self> {
        let mut protocol = ProtocolVersion::RESP2;
        // The rest are for the clients in other languages, which may share the URL.
        for (name, value) in &url.options {
            match (name.as_str(), value.as_str()) {
                ("protocol", "2" | "resp2") => {}
                ("protocol", "3" | "resp3") => protocol = ProtocolVersion::RESP3,
                ("protocol", _) => return Err(bad_setting("the URL's protocol must be 2 or 3")),
                (name, _) if name.starts_with("ssl_") => {
                    return Err(bad_option("the URL has an unknown TLS option", name));
                }
                _ => {}
            }
        }
        let tls = url.tls.clone().filter(|tls| {
            let has_files = tls.ca_certs.is_some() || tls.certfile.is_some();
            has_files || tls.check_hostname != tls.check_certificate
        });
        let tls = tls.map(Arc::new);
        let endpoint = |address: ConnectionAddr, login: &Login, db: u32| {
            let mut settings = RedisConnectionInfo::default().set_protocol(protocol);
            if let Some(username) = &login.username {
                settings = settings.set_username(username);
            }
            if let Some(password) = &login.password {
                settings = settings.set_password(password);
            }
            if !address.is_supported() && url.tls.is_some() {
                return Err(bad_setting(NO_TLS));
            }
            let info = address.into_connection_info()?;
            let info = info.set_redis_settings(settings.set_db(db.into()));
            let tls = tls.clone();
            let endpoint = Endpoint { info, tls };
            // A file that can't be read is reported now, rather than as an outage.
            endpoint.info().and(Ok(endpoint))
        };
        let tcp = |Host { name, port }: Host| match &url.tls {
            None => ConnectionAddr::Tcp(name, port),
            Some(tls) => ConnectionAddr::TcpTls {
                host: name,
                port,
                insecure: !tls.check_certificate,
                tls_params: None,
            },
        };
        let each = |hosts: &[Host], login, db| -> RedisResult<Vec<_>> {
            let addresses = hosts.iter().cloned().map(tcp);
            addresses.map(|it| endpoint(it, login, db)).collect()
        };
        Ok(match &url.servers {
            Servers::Hosts(hosts) => Self::Seeds(each(hosts, &url.login, url.db)?),
            Servers::Socket(path) => {
                let socket = ConnectionAddr::Unix(path.into());
                Self::Seeds(vec![endpoint(socket, &url.login, url.db)?])
            }
            Servers::Sentinel {
                sentinels,
                name,
                login,
            } => {
                let name = name.clone();
                Self::Sentinel {
                    sentinels: each(sentinels, login, 0)?,
                    primary: endpoint(tcp(Host { name, port: 0 }), &url.login, url.db)?.into(),
                }
            }
        })
    }
}

impl Endpoint {
    pub fn new(server: impl IntoConnectionInfo) -> RedisResult<Self> {
        let info = server.into_connection_info()?;
        Ok(Self { info, tls: None })
    }

    pub fn address(&self) -> &ConnectionAddr {
        self.info.addr()
    }

    /// `None` for a Unix socket.
    pub fn host(&self) -> Option<Host> {
        match self.address().clone() {
            ConnectionAddr::Tcp(name, port)
            | ConnectionAddr::TcpTls {
                host: name, port, ..
            } => Some(Host { name, port }),
            _ => None,
        }
    }

    /// Another server, with the same login and TLS settings.
    pub fn at(&self, other: &Host) -> Self {
        let mut address = self.address().clone();
        match &mut address {
            ConnectionAddr::TcpTls { host, port, .. } => {
                (*host, *port) = (other.name.clone(), other.port);
            }
            _ => address = ConnectionAddr::Tcp(other.name.clone(), other.port),
        }
        let (info, tls) = (self.info.clone().set_addr(address), self.tls.clone());
        Self { info, tls }
    }

    /// Reads the TLS files each time, so that a new connection presents a renewed certificate.
    pub fn info(&self) -> RedisResult<ConnectionInfo> {
        match &self.tls {
            Some(tls) => with_tls(self.info.clone(), tls),
            None => Ok(self.info.clone()),
        }
    }
}

const NO_TLS: &str = "this URL needs the `tls` feature of redis-rl";

#[cfg(not(feature = "tls"))]
fn with_tls(_: ConnectionInfo, _: &Tls) -> RedisResult<ConnectionInfo> {
    Err(bad_setting(NO_TLS))
}

#[cfg(feature = "tls")]
fn with_tls(info: ConnectionInfo, tls: &Tls) -> RedisResult<ConnectionInfo> {
    let read = |path: &Option<String>| {
        let read = |path: &String| {
            let fault = |cause: &dyn std::fmt::Display| {
                bad_option("cannot use a TLS file", &format!("{path}: {cause}"))
            };
            let pem = std::fs::read_to_string(path).map_err(|error| fault(&error))?;
            match pem.contains("-----BEGIN ") {
                true => Ok(pem.into_bytes()),
                false => Err(fault(&"it is not in PEM format")),
            }
        };
        path.as_ref().map(read).transpose()
    };
    let client = read(&tls.certfile)?.zip(read(&tls.keyfile)?);
    let certificates = redis::TlsCertificates {
        root_cert: read(&tls.ca_certs)?,
        client_tls: client.map(|(client_cert, client_key)| redis::ClientTlsConfig {
            client_cert,
            client_key,
        }),
    };
    let client = redis::Client::build_with_tls(info, certificates)?;
    let info = client.get_connection_info().clone();
    let mut address = info.addr().clone();
    address.set_danger_accept_invalid_hostnames(tls.check_certificate && !tls.check_hostname);
    Ok(info.set_addr(address))
}

fn bad_option(cause: &'static str, detail: &str) -> RedisError {
    (ErrorKind::InvalidClientConfig, cause, detail.into()).into()
}
