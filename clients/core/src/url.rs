//! Reads the URL of a store.
//!
//! ```text
//! memory://?max_keys=1000
//! redis://user:password@host:6379/0                          rediss:// for TLS
//! redis://host1:6379,host2:6379                              seeds of a cluster
//! redis+sentinel://user:password@host1:26379,host2/name/0    rediss+sentinel:// for TLS
//! unix://user:password@/path/to/socket?db=0
//! ```
//!
//! `valkey` may stand for `redis`. No error quotes the URL, since any part of a mistyped one may be
//! a piece of its password.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

/// Where the counts are kept. `Display` and `Debug` leave out passwords and options, for logs.
#[derive(Clone, PartialEq, Eq)]
pub enum StoreUrl {
    Memory { max_keys: Option<usize> },
    Redis(Box<RedisUrl>),
}

/// How to reach Redis. `Display` and `Debug` leave out passwords and options, for logs.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisUrl {
    pub servers: Servers,
    /// For the servers that hold the counts, and not for Sentinels.
    pub login: Login,
    pub db: u32,
    /// For Sentinels too.
    pub tls: Option<Tls>,
    /// The other options of the query, decoded and in order. They are for a language's own Redis
    /// library, such as `protocol`, redis-py's `client_name` and ioredis's `family`.
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Servers {
    /// At least one. One is a server or any node of a cluster, and several are a cluster's seeds.
    Hosts(Vec<Host>),
    /// The path of a Unix socket.
    Socket(String),
    Sentinel {
        sentinels: Vec<Host>,
        /// The name by which the Sentinels know the primary.
        name: String,
        /// The Sentinels' own, from `sentinel_username` and `sentinel_password`.
        login: Login,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    /// A name or an address. An IPv6 address has no brackets.
    pub name: String,
    pub port: u16,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
}

/// The files are paths of PEM files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    /// `ssl_ca_certs`: the authorities to trust.
    pub ca_certs: Option<String>,
    /// `ssl_certfile`: the client's certificate.
    pub certfile: Option<String>,
    /// `ssl_keyfile`, or else the certificate's file. It is set exactly when `certfile` is.
    pub keyfile: Option<String>,
    /// False after `ssl_cert_reqs=none` or `#insecure`.
    pub check_certificate: bool,
    /// False after `ssl_check_hostname=false`, and when the certificate isn't checked.
    pub check_hostname: bool,
}

/// What is wrong with a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadUrl(&'static str);

const SCHEMES: BadUrl =
    BadUrl("it must begin with redis://, rediss://, redis+sentinel://, unix:// or memory://");
const MEMORY: BadUrl = BadUrl("write memory://, or memory://?max_keys=100000 with at least 1");
const PORT: BadUrl = BadUrl(
    "a port must be from 1 to 65535. An IPv6 address needs brackets, and in a password / ? # are \
     written %2F %3F %23",
);
const UNESCAPED: BadUrl = BadUrl("in a password, / ? # are written %2F %3F %23");

impl FromStr for StoreUrl {
    type Err = BadUrl;

    fn from_str(url: &str) -> Result<Self, BadUrl> {
        let (scheme, rest) = url.trim().split_once(':').ok_or(SCHEMES)?;
        let (rest, fragment) = rest.split_once('#').unwrap_or((rest, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None if rest.starts_with('/') || rest.is_empty() => ("", rest),
            None => return Err(SCHEMES),
        };
        let mut query = Query::new(query)?;
        let (userinfo, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));

        let scheme = scheme.to_ascii_lowercase().replace("valkey", "redis");
        let (servers, db) = match scheme.as_str() {
            "memory" if authority.is_empty() && matches!(path, "" | "/") => return memory(query),
            "memory" => return Err(MEMORY),
            "unix" | "redis+unix" => (socket(hosts, path)?, ""),
            "redis" | "rediss" if rest.starts_with("//") => {
                (Servers::Hosts(read_hosts(hosts, 6379)?), path)
            }
            "redis+sentinel" | "rediss+sentinel" => sentinel(hosts, path, &mut query)?,
            _ => return Err(SCHEMES),
        };
        let db = match query
            .take(&["db"])
            .as_deref()
            .unwrap_or(db.trim_matches('/'))
        {
            "" => 0,
            text if text.contains('@') => return Err(UNESCAPED),
            text => text.parse().or(Err(BadUrl(
                "the database must be a number, as in redis://host:6379/0",
            )))?,
        };
        let is_insecure = match fragment {
            "" => false,
            "insecure" => true,
            _ => return Err(UNESCAPED),
        };
        let tls = scheme.starts_with("rediss");
        let tls = tls.then(|| read_tls(&mut query, is_insecure)).transpose()?;
        if tls.is_none() && query.0.iter().any(|(name, _)| name.starts_with("ssl_")) {
            return Err(BadUrl("ssl_ options need rediss:// or rediss+sentinel://"));
        }
        Ok(Self::Redis(Box::new(RedisUrl {
            servers,
            login: read_login(userinfo, &mut query)?,
            db,
            tls,
            options: query.0,
        })))
    }
}

/// The options that nothing has taken yet.
struct Query(Vec<(String, String)>);

impl Query {
    fn new(text: &str) -> Result<Self, BadUrl> {
        let options: Vec<_> = form_urlencoded::parse(text.as_bytes())
            .into_owned()
            .collect();
        if options.iter().any(|(name, _)| name.contains('@')) {
            return Err(UNESCAPED);
        }
        Ok(Self(options))
    }

    /// The first value under any of an option's spellings. An empty one counts as none.
    fn take(&mut self, spellings: &[&str]) -> Option<String> {
        let is_it = |name: &str| spellings.iter().any(|one| one.eq_ignore_ascii_case(name));
        let found = self.0.extract_if(.., |(name, _)| is_it(name));
        let values: Vec<_> = found.map(|(_, value)| value).collect();
        values.into_iter().find(|value| !value.is_empty())
    }
}

fn memory(mut query: Query) -> Result<StoreUrl, BadUrl> {
    let count = |text: String| {
        let whole = text.trim().strip_suffix(".0").unwrap_or(text.trim());
        whole.parse().ok().filter(|count| *count > 0).ok_or(MEMORY)
    };
    let max_keys = query.take(&["max_keys"]).map(count).transpose()?;
    let url = StoreUrl::Memory { max_keys };
    query.0.is_empty().then_some(url).ok_or(MEMORY)
}

fn socket(host: &str, path: &str) -> Result<Servers, BadUrl> {
    if path.len() < 2 || !matches!(host, "" | "localhost") {
        return Err(BadUrl(
            "a socket needs its whole path, as in unix:///run/redis.sock",
        ));
    }
    decode(path).map(Servers::Socket)
}

/// Also gives the part of the path that names the database.
fn sentinel<'a>(
    hosts: &str,
    path: &'a str,
    query: &mut Query,
) -> Result<(Servers, &'a str), BadUrl> {
    let sentinels = read_hosts(hosts, 26379)?;
    let path = path.trim_start_matches('/');
    let (name, db) = path.split_once('/').unwrap_or((path, ""));
    if name.contains('@') {
        return Err(UNESCAPED);
    }
    if name.is_empty() {
        return Err(BadUrl(
            "the primary's name is missing, as in redis+sentinel://host:26379/name",
        ));
    }
    let servers = Servers::Sentinel {
        sentinels,
        name: decode(name)?,
        login: Login {
            username: query.take(&["sentinel_username"]),
            password: query.take(&["sentinel_password"]),
        },
    };
    Ok((servers, db))
}

fn read_hosts(list: &str, default_port: u16) -> Result<Vec<Host>, BadUrl> {
    let read = |text: &str| {
        let text = text.trim();
        if text.is_empty() && list.contains(',') {
            return Err(BadUrl("a host is missing beside a comma"));
        }
        let (name, port) = match text.strip_prefix('[').and_then(|it| it.split_once(']')) {
            Some((address, port)) => {
                let name = decode(address)?;
                let without_zone = name.split('%').next().unwrap_or_default();
                let parsed = without_zone.parse::<Ipv6Addr>();
                parsed.or(Err(BadUrl("brackets must hold an IPv6 address")))?;
                (name, port)
            }
            None => {
                let (name, port) = text.split_at(text.find(':').unwrap_or(text.len()));
                let name = decode(name)?;
                if !name.chars().all(|c| !c.is_ascii() || is_in_host_name(c)) {
                    return Err(BadUrl("a host has only letters, digits and . - _"));
                }
                (name, port)
            }
        };
        let port = match port {
            "" | ":" => Some(default_port),
            _ => port.strip_prefix(':').and_then(|port| port.parse().ok()),
        };
        Ok(Host {
            name: filled(name).unwrap_or_else(|| "localhost".into()),
            port: port.filter(|port| *port > 0).ok_or(PORT)?,
        })
    };
    list.split(',').map(read).collect()
}

fn is_in_host_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_')
}

fn read_login(userinfo: &str, query: &mut Query) -> Result<Login, BadUrl> {
    let (username, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
    Ok(Login {
        username: filled(decode(username)?).or(query.take(&["username", "user"])),
        password: filled(decode(password)?).or(query.take(&["password", "pass"])),
    })
}

fn read_tls(query: &mut Query, is_insecure: bool) -> Result<Tls, BadUrl> {
    let mut word = |name| query.take(&[name]).map(|it| it.trim().to_ascii_lowercase());
    let (requirement, hostname) = (word("ssl_cert_reqs"), word("ssl_check_hostname"));
    let check_certificate = match requirement
        .as_deref()
        .map(|it| it.trim_start_matches("cert_"))
    {
        None | Some("required" | "optional") => !is_insecure,
        Some("none") => false,
        Some(_) => return Err(BadUrl("ssl_cert_reqs must be required, optional or none")),
    };
    let check_hostname = match hostname.as_deref() {
        None | Some("true" | "t" | "yes" | "y" | "on" | "1") => check_certificate,
        Some("false" | "f" | "no" | "n" | "off" | "0") => false,
        Some(_) => return Err(BadUrl("ssl_check_hostname must be true or false")),
    };
    let (certfile, keyfile) = (query.take(&["ssl_certfile"]), query.take(&["ssl_keyfile"]));
    if keyfile.is_some() && certfile.is_none() {
        return Err(BadUrl("ssl_keyfile needs ssl_certfile"));
    }
    Ok(Tls {
        ca_certs: query.take(&["ssl_ca_certs"]),
        keyfile: keyfile.or_else(|| certfile.clone()),
        certfile,
        check_certificate,
        check_hostname,
    })
}

fn decode(text: &str) -> Result<String, BadUrl> {
    let decoded = percent_decode_str(text).decode_utf8();
    let decoded = decoded.or(Err(BadUrl(
        "its % escapes are not UTF-8. A % is written %25",
    )));
    decoded.map(Into::into)
}

fn filled(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory { .. } => f.write_str("memory://"),
            Self::Redis(url) => url.fmt(f),
        }
    }
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let redis = if self.tls.is_some() {
            "rediss"
        } else {
            "redis"
        };
        let (scheme, suffix, hosts, slash, path) = match &self.servers {
            Servers::Hosts(hosts) => (redis, "", &hosts[..], "", ""),
            Servers::Socket(path) => ("unix", "", &[][..], "", path.as_str()),
            Servers::Sentinel {
                sentinels, name, ..
            } => (redis, "+sentinel", &sentinels[..], "/", name.as_str()),
        };
        write!(f, "{scheme}{suffix}://")?;
        // A name without a password is often a password without its colon.
        if let (Some(username), Some(_)) = (&self.login.username, &self.login.password) {
            write!(f, "{}@", username.escape_debug())?;
        }
        for (index, host) in hosts.iter().enumerate() {
            write!(f, "{}{host}", if index > 0 { "," } else { "" })?;
        }
        write!(f, "{slash}{}", path.escape_debug())?;
        match self.db {
            0 => Ok(()),
            db if hosts.is_empty() => write!(f, "?db={db}"),
            db => write!(f, "/{db}"),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') {
            write!(f, "[{name}]:{port}")
        } else {
            write!(f, "{name}:{port}")
        }
    }
}

impl fmt::Display for BadUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bad URL: {}", self.0)
    }
}

impl std::error::Error for BadUrl {}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}
