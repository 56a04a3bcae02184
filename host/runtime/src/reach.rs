//! Which addresses an entry of the `http` grant takes in.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

/// Where clouds serve a machine's credentials, beyond the link-local ranges.
const METADATA: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// The host of an entry that stands for any whose addresses [`objection`] lets pass.
pub const ANY_HOST: &str = "*";

/// An entry's host, if it takes in this port. An entry is `HOST:PORT`, `HOST:FIRST-LAST`, `HOST:*`,
/// or a bare host for ports 80 and 443.
pub fn host_for(entry: &str, port: u16) -> Option<&str> {
    let range = |text: &str| -> Option<RangeInclusive<u16>> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        if text == "*" {
            Some(0..=u16::MAX)
        } else {
            Some(first.parse().ok()?..=last.parse().ok()?)
        }
    };
    match entry.rsplit_once(':').and_then(|(host, ports)| Some((host, range(ports)?))) {
        Some((host, ports)) => ports.contains(&port).then_some(host),
        None => [80, 443].contains(&port).then_some(entry),
    }
}

/// Whether an entry names this host and port. `*.` stands for any subdomain.
pub fn allows(entry: &str, host: &str, port: u16) -> bool {
    let Some(pattern) = host_for(entry, port).filter(|it| *it != ANY_HOST) else { return false };
    let (pattern, host) = (pattern.to_ascii_lowercase(), host.to_ascii_lowercase());
    let subdomains = pattern.strip_prefix('*').filter(|suffix| suffix.starts_with('.'));
    subdomains.map_or(host == pattern, |suffix| host.ends_with(suffix))
}

/// Why [`ANY_HOST`] does not take an address in. A job could otherwise have the agent fetch what
/// its own tasks must not reach.
pub fn objection(address: IpAddr, is_off_hosts_network: bool) -> Option<&'static str> {
    let address = match address.to_canonical() {
        // NAT64 leads to the IPv4 address in the last four bytes.
        IpAddr::V6(v6) if let [0x64, 0xff9b, .., high, low] = v6.segments() => {
            Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into()
        }
        address => address,
    };
    let (is_link_local, is_this_host) = match address {
        IpAddr::V4(v4) => (v4.is_link_local(), v4.octets()[0] == 0),
        IpAddr::V6(v6) => (v6.is_unicast_link_local(), v6.is_unspecified()),
    };
    if is_link_local || METADATA.contains(&address) {
        Some("a link-local or cloud metadata address")
    } else if is_off_hosts_network && (is_this_host || address.is_loopback()) {
        Some("the host's loopback, and the group is off the host's network")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_names_hosts_and_ports() {
        for (entry, host, port, is_allowed) in [
            ("example.test", "Example.test", 443, true),
            ("example.test", "example.test", 8080, false),
            ("example.test:8080", "example.test", 80, false),
            ("example.test:8000-8100", "example.test", 8100, true),
            ("example.test:8000-8100", "example.test", 8101, false),
            ("example.test:*", "example.test", 1, true),
            ("*.example.test", "a.b.example.test", 80, true),
            ("*.example.test", "example.test", 80, false),
            ("*example.test", "badexample.test", 80, false),
            ("[::1]", "[::1]", 80, true),
            ("[::1]:81", "[::1]", 81, true),
            ("*:*", "*", 80, false),
        ] {
            assert_eq!(allows(entry, host, port), is_allowed, "{entry} for {host}:{port}");
        }
    }

    #[test]
    fn any_host_leaves_out_what_a_task_must_not_reach() {
        let is_refused =
            |address: &str, is_off| objection(address.parse().unwrap(), is_off).is_some();
        let never = "169.254.169.254 169.254.0.1 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fe80::1 \
            fd00:ec2::254 fd20:ce::254 100.100.100.200 168.63.129.16 192.0.0.192";
        for address in never.split(' ') {
            assert!(is_refused(address, false) && is_refused(address, true), "{address}");
        }
        for address in
            ["127.0.0.1", "127.9.9.9", "0.0.0.0", "0.1.2.3", "::1", "::", "::ffff:127.0.0.1"]
        {
            assert!(!is_refused(address, false) && is_refused(address, true), "{address}");
        }
        for address in ["10.0.0.1", "192.168.1.1", "203.0.113.7", "2001:db8::1", "fd00::1"] {
            assert!(!is_refused(address, true), "{address}");
        }
    }
}
