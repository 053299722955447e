//! A master's address, as users write it.

use tonic::transport::Uri;

const DEFAULT_PORT: u16 = 7420;

/// Where a client or a direct worker finds a master.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerAddress {
    /// `HOST:PORT`.
    pub address: String,
    pub tls: bool,
}

impl ServerAddress {
    /// Reads `[http[s]://]HOST[:PORT]`. A CA certificate of the user's own calls for TLS.
    pub fn parse(text: &str, has_ca: bool) -> Result<ServerAddress, &'static str> {
        let (tls, rest) = match text.split_once("://") {
            None => (has_ca, text),
            Some(("https", rest)) => (true, rest),
            Some(("http", rest)) if !has_ca => (false, rest),
            Some(("http", _)) => return Err("a CA certificate was given, so use https"),
            Some(_) => return Err("the scheme must be http or https"),
        };
        Ok(ServerAddress { address: host_and_port(rest).ok_or("expected HOST:PORT")?, tls })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.address)
    }
}

fn host_and_port(text: &str) -> Option<String> {
    let text = text.trim_end_matches('/');
    let uri: Uri = format!("http://{text}").parse().ok()?;
    let host = uri.host().filter(|host| !host.is_empty())?;
    match text.strip_prefix(host)? {
        "" => Some(format!("{host}:{DEFAULT_PORT}")),
        port => Some(format!("{host}:{}", port.strip_prefix(':')?.parse::<u16>().ok()?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_perhaps_a_port() {
        assert_eq!(host_and_port("duely").as_deref(), Some("duely:7420"));
        assert_eq!(host_and_port("[::1]:80/").as_deref(), Some("[::1]:80"));
        for bad in ["", ":1", "a:b", "a:70000", "a:1/v1", "me@a:1", "a b"] {
            assert_eq!(host_and_port(bad), None, "{bad}");
        }
    }
}
