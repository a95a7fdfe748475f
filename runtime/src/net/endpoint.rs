//! Parses and checks the endpoints that users write, and converts them to Zenoh's syntax.

use crate::sys::net::LONGEST_SOCKET_PATH;
use crate::{Error, Result};
use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};

/// A checked endpoint. It displays as `tcp://host:port`, `tls://host:port` or `ipc://path`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Endpoint {
    pub(super) scheme: Scheme,
    pub(super) address: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scheme {
    Tcp,
    Tls,
    Ipc,
}

impl Endpoint {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let shown = without_secrets(text);
        let refuse = |why: &str| Err(Error::config(format!("`{shown}` is no endpoint: {why}")));
        if has_credentials(text) {
            return refuse("it takes no `@`; give a user and password to `Network::password`");
        } else if shown != text {
            // Such options could turn authentication off, or contain a private key.
            return refuse("Zenoh's options after `#` or `?` are not supported");
        }
        let (scheme, address) = match text.split_once("://").or_else(|| text.split_once('/')) {
            Some(("tcp", address)) => (Scheme::Tcp, address),
            Some(("tls", address)) => (Scheme::Tls, address),
            Some(("ipc" | "unixsock-stream", path)) => (Scheme::Ipc, path),
            _ => return refuse("write `tcp://host:port`, `tls://host:port` or `ipc://path`"),
        };
        let has_port = |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok();
        if scheme == Scheme::Ipc {
            if !(1..=LONGEST_SOCKET_PATH).contains(&address.len()) {
                return refuse(&format!(
                    "the path of a socket has 1 to {LONGEST_SOCKET_PATH} bytes"
                ));
            }
        } else if !address.rsplit_once(':').is_some_and(has_port) {
            return refuse("it needs a host and a port, such as `127.0.0.1:7447`");
        }
        Ok(Self { scheme, address: address.to_owned() })
    }

    pub(super) fn tcp(address: SocketAddr) -> Self {
        Self { scheme: Scheme::Tcp, address: address.to_string() }
    }

    pub(super) fn tls(address: SocketAddr) -> Self {
        Self { scheme: Scheme::Tls, address: address.to_string() }
    }

    pub(super) fn with_port(&self, port: u16) -> Self {
        Self { scheme: self.scheme, address: format!("{}:{port}", self.without_port()) }
    }

    /// The name or IP address as a certificate has it, with no brackets or scope id.
    pub(super) fn host(&self) -> &str {
        let host = self.without_port().trim_matches(['[', ']']);
        host.split_once('%').map_or(host, |(ip, _scope)| ip)
    }

    fn without_port(&self) -> &str {
        self.address.rsplit_once(':').map_or(&self.address, |(host, _port)| host)
    }

    pub(super) fn for_zenoh(&self) -> String {
        let protocol = match self.scheme {
            Scheme::Tcp => "tcp",
            Scheme::Tls => "tls",
            Scheme::Ipc => "unixsock-stream",
        };
        format!("{protocol}/{}", self.address)
    }

    /// True if only this machine can reach it. A name that does not resolve counts as not local.
    pub(super) fn is_local(&self) -> bool {
        let is_loopback = |address: SocketAddr| address.ip().to_canonical().is_loopback();
        self.scheme == Scheme::Ipc
            || self.address.to_socket_addrs().is_ok_and(|mut all| all.all(is_loopback))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.scheme {
            Scheme::Tcp => "tcp",
            Scheme::Tls => "tls",
            Scheme::Ipc => "ipc",
        };
        write!(f, "{scheme}://{}", self.address)
    }
}

/// The part of an endpoint that is safe to show.
pub(super) fn without_secrets(text: &str) -> String {
    let end = text.find(['#', '?']).unwrap_or(text.len());
    match text.rfind('@').filter(|_| has_credentials(text)) {
        // After a `#`, an `@` may end a password or lie within a key, so neither side is safe.
        Some(at) => format!("…{}", text.get(at..end).unwrap_or_default()),
        None => text[..end].to_owned(),
    }
}

fn has_credentials(text: &str) -> bool {
    text.contains('@') && !text.starts_with("ipc:") && !text.starts_with("unixsock-stream/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_mean_the_same() {
        for (ours, zenohs) in [
            ("tcp://[::1]:1", "tcp/[::1]:1"),
            ("tls://localhost:7447", "tls/localhost:7447"),
            ("ipc:///run/a", "unixsock-stream//run/a"),
        ] {
            assert_eq!(Endpoint::parse(ours).unwrap().for_zenoh(), zenohs);
            assert_eq!(Endpoint::parse(zenohs).unwrap().to_string(), ours);
        }
    }

    #[test]
    fn credentials_are_refused_and_not_shown() {
        for text in
            ["tcp://me:secret@a:1", "tcp/me:secret#@secret@a:1", "tls/a:1#key=secret@secret"]
        {
            let error = Endpoint::parse(text).unwrap_err().to_string();
            assert!(error.contains("Network::password") && !error.contains("secret"), "{error}");
        }
        assert_eq!(Endpoint::parse("ipc:///run/user@1/a").unwrap().address, "/run/user@1/a");
    }

    #[test]
    fn a_host_has_no_brackets_or_scope_id() {
        for (text, host) in [("a.b:1", "a.b"), ("[::1]:1", "::1"), ("[fe80::1%2]:1", "fe80::1")] {
            assert_eq!(Endpoint::parse(&format!("tls://{text}")).unwrap().host(), host);
        }
    }

    #[test]
    fn only_loopback_and_files_are_local() {
        let is_local = |text| Endpoint::parse(text).unwrap().is_local();
        assert!(["tcp://127.0.0.2:1", "tls://[::1]:1", "ipc://a"].into_iter().all(is_local));
        assert!(
            !["tcp://0.0.0.0:1", "tcp://[::]:1", "tls://192.0.2.1:1"].into_iter().any(is_local)
        );
    }
}
