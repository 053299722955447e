//! Which hosts HTTP jobs may reach.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use duely_service::{guarded_network, reached_address};
use ipnet::IpNet;
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

/// An entry of `--http-allow` or `--http-deny`: `api.example.com`, `*.example.com`, `10.1.2.3` or
/// `10.0.0.0/8`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRule(Rule);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rule {
    Name(String),
    /// With its leading dot; empty for `*`.
    Suffix(String),
    Network(IpNet),
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<HostRule, String> {
        let text = text.trim().trim_end_matches('.').to_ascii_lowercase();
        let is_name = |name: &str| {
            let plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
            name.split('.').all(|label| !label.is_empty() && label.chars().all(plain))
        };
        Ok(HostRule(match (text.parse(), address(&text), text.strip_prefix("*.")) {
            (Ok(network), ..) => Rule::Network(network),
            (_, Some(address), _) => Rule::Network(address.to_canonical().into()),
            (.., Some(domain)) if is_name(domain) => Rule::Suffix(format!(".{domain}")),
            _ if text == "*" => Rule::Suffix(String::new()),
            _ if is_name(&text) => Rule::Name(text),
            _ => {
                return Err("write a name, *.domain, an address or a network, with no scheme or \
                            port"
                    .into());
            }
        }))
    }
}

impl HostRule {
    fn matches(&self, name: Option<&str>, address: Option<IpAddr>) -> bool {
        match &self.0 {
            Rule::Name(own) => name == Some(own),
            Rule::Suffix(suffix) => name.unwrap_or_default().ends_with(suffix),
            Rule::Network(network) => address.is_some_and(|address| network.contains(&address)),
        }
    }
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_start_matches('[').trim_end_matches(']').parse().ok()
}

#[derive(Debug, thiserror::Error)]
#[error("this worker does not let HTTP jobs reach {host}: {cause}")]
pub(super) struct Refused {
    host: String,
    cause: &'static str,
}

pub(super) struct Egress {
    pub allow: Vec<HostRule>,
    pub deny: Vec<HostRule>,
    /// A proxy resolves the names, so only the names themselves can be checked.
    pub proxied: bool,
}

impl Egress {
    fn check(&self, name: Option<&str>, address: Option<IpAddr>) -> Result<(), Refused> {
        let (name, address) =
            (name.map(|name| name.trim_end_matches('.')), address.map(reached_address));
        let matches = |rule: &HostRule| rule.matches(name, address);
        let guarded = address.and_then(guarded_network);
        // Only an entry within the guarded network opens it: not a name, and not 0.0.0.0/0.
        let opens = |guarded: &IpNet, rule: &HostRule| {
            matches(rule) && matches!(&rule.0, Rule::Network(network) if guarded.contains(network))
        };
        let cause = if self.deny.iter().any(matches) {
            "--http-deny lists it"
        } else if guarded.is_some_and(|net| !self.allow.iter().any(|rule| opens(net, rule))) {
            "it is a link-local or metadata address"
        } else if !self.allow.is_empty() && !self.allow.iter().any(matches) {
            "--http-allow does not list it"
        } else {
            return Ok(());
        };
        let host = match (name, address) {
            (Some(name), Some(address)) => format!("{name} at {address}"),
            (None, Some(address)) => address.to_string(),
            (name, None) => name.unwrap_or_default().into(),
        };
        Err(Refused { host, cause })
    }

    /// Checks what can be before a look-up. The [`Resolver`] checks the rest.
    pub fn check_url(&self, url: &Url) -> Result<(), Refused> {
        let host = url.host_str().unwrap_or_default();
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Refused { host: format!("{}:", url.scheme()), cause: "it is not HTTP" });
        }
        let by_address = self.allow.iter().any(|rule| matches!(rule.0, Rule::Network(_)));
        match address(host) {
            Some(address) => self.check(None, Some(address)),
            None if by_address && !self.proxied => Ok(()),
            None => self.check(Some(host), None),
        }
    }

    /// Those of a name's addresses that may be reached, if any.
    fn sift(&self, name: &str, mut found: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Refused> {
        let mut refusal = None;
        found.retain(|at| {
            self.check(Some(name), Some(at.ip())).map_err(|why| refusal = Some(why)).is_ok()
        });
        refusal.filter(|_| found.is_empty()).map_or(Ok(found), Err)
    }
}

/// Gives the client only addresses that have passed, so a name cannot change after its check.
pub(super) struct Resolver(pub Arc<Egress>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let egress = self.0.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(Box::new(egress.sift(name.as_str(), found)?.into_iter()) as Addrs)
        })
    }
}

/// These call only the checks: nothing is looked up, and nothing is sent.
#[cfg(test)]
mod tests {
    use super::*;

    fn egress(allow: &[&str], deny: &[&str]) -> Egress {
        let rules = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        Egress { allow: rules(allow), deny: rules(deny), proxied: false }
    }

    fn passes(egress: &Egress, url: &str) -> bool {
        egress.check_url(&url.parse().unwrap()).is_ok()
    }

    fn resolves(egress: &Egress, name: &str, address: &str) -> bool {
        egress.sift(name, vec![SocketAddr::new(address.parse().unwrap(), 0)]).is_ok()
    }

    #[test]
    fn link_local_is_refused_however_it_is_written() {
        let hosts = ["169.254.7.7", "2851997447", "0xa9.0xfe.7.7", "[::ffff:169.254.7.7]"];
        for egress in [egress(&[], &[]), egress(&["0.0.0.0/0", "::/0", "*"], &[])] {
            for host in hosts.iter().chain(&["[64:ff9b::a9fe:707]", "[fe80::7]"]) {
                assert!(!passes(&egress, &format!("http://{host}/")), "{host}");
            }
            assert!(!resolves(&egress, "innocent.test", "169.254.7.7"));
            assert!(
                passes(&egress, "http://127.0.0.1/") && resolves(&egress, "a.test", "10.0.0.1")
            );
        }
        let opened = egress(&["169.254.7.7"], &[]);
        assert!(passes(&opened, "http://169.254.7.7/") && !passes(&opened, "http://169.254.7.8/"));
    }

    #[test]
    fn an_allow_list_admits_names_domains_and_networks_only() {
        let names = egress(&["API.test", "*.shop.test"], &[]);
        assert!(passes(&names, "http://api.test./") && passes(&names, "https://a.b.shop.test/"));
        for url in ["http://evilshop.test/", "http://api.test@b.test/", "http://127.0.0.1/"] {
            assert!(!passes(&names, url), "{url}");
        }
        let network = egress(&["10.0.0.0/8"], &[]);
        assert!(
            resolves(&network, "a.test", "10.1.1.1") && !resolves(&network, "a.test", "11.1.1.1")
        );
        assert!(!passes(&Egress { proxied: true, ..network }, "http://a.test/"));
    }

    #[test]
    fn the_deny_list_wins() {
        let egress = egress(&["*"], &["127.0.0.0/8", "bad.test"]);
        assert!(
            !resolves(&egress, "good.test", "127.0.0.1") && !passes(&egress, "http://0.0.0.0/")
        );
        assert!(!passes(&egress, "http://bad.test/") && passes(&egress, "http://10.0.0.1/"));
    }

    #[test]
    fn an_entry_that_would_never_match_is_refused() {
        for text in ["", "http://a.test", "a.test:80", "a.*.test", "10.0.0.0/33"] {
            assert!(text.parse::<HostRule>().is_err(), "{text}");
        }
    }
}
