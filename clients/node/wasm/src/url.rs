use rl_client_core::Error;
use rl_client_core::url::{Host, Login, Servers, StoreUrl};

use crate::wire::{Reader, Writer};
use crate::{Done, State};

/// Takes a URL apart, for the connection.
pub fn read(_: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let url = args.text().parse::<StoreUrl>();
    let url = match url.map_err(|error| Error::Invalid(error.to_string()))? {
        StoreUrl::Redis(url) => url,
        StoreUrl::Memory { max_keys } => {
            out.number(true).maybe_number(max_keys.map(|n| n as u64));
            return Ok(());
        }
    };
    let no_login = Login::default();
    let (hosts, path, name, sentinel_login): (&[Host], _, _, _) = match &url.servers {
        Servers::Hosts(hosts) => (hosts, None, None, &no_login),
        Servers::Socket(path) => (&[], Some(path), None, &no_login),
        Servers::Sentinel {
            sentinels,
            name,
            login,
        } => (sentinels, None, Some(name), login),
    };
    out.number(false).list(hosts, |out, host| {
        out.bytes(&host.name).number(host.port);
    });
    out.maybe_bytes(path).maybe_bytes(name).number(url.db);
    for login in [&url.login, sentinel_login] {
        out.maybe_bytes(login.username.as_ref());
        out.maybe_bytes(login.password.as_ref());
    }
    out.list(&url.options, |out, (name, value)| {
        out.bytes(name).bytes(value);
    });
    out.list(&url.tls, |out, tls| {
        out.number(tls.check_certificate).number(tls.check_hostname);
        for file in [&tls.ca_certs, &tls.certfile, &tls.keyfile] {
            out.maybe_bytes(file.as_ref());
        }
    });
    Ok(())
}
