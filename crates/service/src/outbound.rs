//! What every request to an address that a user chose has in common.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;

/// Link-local networks, and the other addresses at which clouds hand out a machine's credentials.
static GUARDED: LazyLock<[IpNet; 4]> = LazyLock::new(|| {
    ["169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "100.100.100.200/32"]
        .map(|network| network.parse().expect("these are networks"))
});

/// The link-local or metadata network that a connection to this address would reach, if any.
pub fn guarded_network(address: IpAddr) -> Option<&'static IpNet> {
    GUARDED.iter().find(|network| network.contains(&reached_address(address)))
}

/// The address that a connection really reaches.
pub fn reached_address(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        // NAT64 carries an IPv4 address in its last four bytes.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        IpAddr::V4(v4) if v4.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(v6) if v6.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
        other => other,
    }
}

/// Reads the header `Retry-After`: a number of seconds, or a date.
pub fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    text.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text.trim()).ok()?;
        date.duration_since(now).try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_to_come() {
        let wait = |text| retry_after(text, "2030-01-01T00:00:00Z".parse().unwrap());
        assert_eq!(wait(" 120"), Some(Duration::from_secs(120)));
        assert_eq!(wait("Tue, 01 Jan 2030 00:01:30 GMT"), Some(Duration::from_secs(90)));
        for useless in ["Mon, 31 Dec 2029 00:00:00 GMT", "-5", "soon"] {
            assert_eq!(wait(useless), None);
        }
    }
}
