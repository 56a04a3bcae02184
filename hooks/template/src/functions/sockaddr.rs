//! `sockaddr`: the part of that language which picks one of the host's addresses.

use std::net::IpAddr;

use ipnet::IpNet;
use piton_hook::connections;

use crate::value::{Result, Value};

/// An interface's name, and its address within its network.
type Interface = (String, IpNet);

pub fn of_host(pipeline: &str) -> Result {
    let all = connections::host_addresses().into_iter();
    let all = all.filter_map(|it| {
        Some((it.device, IpNet::new(it.address.parse().ok()?, it.prefix.try_into().ok()?).ok()?))
    });
    evaluate(pipeline, all.collect()).map(Value::string)
}

/// Fails unless this hook can evaluate it.
pub fn check(pipeline: &str) -> Result<()> {
    evaluate(pipeline, Vec::new()).map(drop)
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_private() || (v4.octets()[0] == 100 && v4.octets()[1] & 0xc0 == 64),
        IpAddr::V6(v6) => v6.is_unique_local(),
    }
}

fn is_public(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    };
    !is_private(address) && !is_link_local && !address.is_loopback()
}

fn evaluate(pipeline: &str, mut all: Vec<Interface>) -> Result<String> {
    let mut shown = ("address", None);
    // A bar within quotes belongs to a pattern.
    let mut is_quoted = false;
    let steps = pipeline.split(|c| {
        is_quoted ^= c == '"';
        c == '|' && !is_quoted
    });
    for step in steps {
        let (name, rest) = step.trim().split_once(' ').unwrap_or((step.trim(), ""));
        let arguments: Vec<_> = if rest.contains('"') {
            rest.split('"').skip(1).step_by(2).collect()
        } else {
            rest.split_whitespace().collect()
        };
        let unsupported = || format!("{:?} is not supported", step.trim());
        match (name, &arguments[..]) {
            ("GetAllInterfaces", []) => {}
            ("GetPrivateIP" | "GetPrivateIPs" | "GetPrivateInterfaces", []) => {
                all.retain(|(_, net)| is_private(net.addr()))
            }
            ("GetPublicIP" | "GetPublicIPs" | "GetPublicInterfaces", []) => {
                all.retain(|(_, net)| is_public(net.addr()))
            }
            ("GetInterfaceIP" | "GetInterfaceIPs", [pattern]) => {
                filter(&mut all, "name", pattern, true).ok_or_else(unsupported)?
            }
            ("include" | "exclude", [by, wanted]) => {
                filter(&mut all, by, wanted, name == "include").ok_or_else(unsupported)?
            }
            ("limit", [count]) => all.truncate(count.parse().map_err(|_| unsupported())?),
            ("attr", [what @ ("address" | "name" | "network")]) => shown = (what, None),
            ("join", [what @ ("address" | "name" | "network"), between]) => {
                shown = (what, Some(*between))
            }
            _ => return Err(unsupported()),
        }
        if name.ends_with("IPs") {
            shown.1 = Some(" ");
        }
    }
    let mut texts = all.into_iter().map(|(name, net)| match shown.0 {
        "name" => name,
        "network" => net.network().to_string(),
        _ => net.addr().to_string(),
    });
    Ok(match shown.1 {
        Some(between) => Vec::from_iter(texts).join(between),
        None => texts.next().unwrap_or_default(),
    })
}

fn filter(all: &mut Vec<Interface>, by: &str, wanted: &str, keeps: bool) -> Option<()> {
    match by {
        "name" | "address" => {
            let pattern = regex_lite::Regex::new(wanted).ok()?;
            all.retain(|(name, net)| {
                pattern.is_match(&if by == "name" { name.clone() } else { net.addr().to_string() })
                    == keeps
            });
        }
        "network" => {
            let ranges = wanted
                .split('|')
                .map(|it| it.trim().parse().ok())
                .collect::<Option<Vec<IpNet>>>()?;
            all.retain(|(_, net)| ranges.iter().any(|range| range.contains(&net.addr())) == keeps);
        }
        "type" => {
            let wants_v4 =
                ["ipv6", "ipv4"].iter().position(|it| it.eq_ignore_ascii_case(wanted))? == 1;
            all.retain(|(_, net)| (net.addr().is_ipv4() == wants_v4) == keeps);
        }
        _ => return None,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_is_picked_by_its_kind_its_network_or_its_name() {
        let all = [
            ("lo", "127.0.0.1/8"),
            ("eth0", "203.0.113.7/24"),
            ("eth1", "192.168.50.9/24"),
            ("wg0", "10.0.0.2/8"),
        ];
        let evaluate = |text| {
            super::evaluate(
                text,
                all.iter().map(|(name, net)| (name.to_string(), net.parse().unwrap())).collect(),
            )
        };
        for (text, picked) in [
            ("GetPrivateIP", "192.168.50.9"),
            ("GetPrivateIPs", "192.168.50.9 10.0.0.2"),
            ("GetPublicIP", "203.0.113.7"),
            (r#"GetInterfaceIP "wg0""#, "10.0.0.2"),
            (r#"GetPrivateInterfaces | include "network" "192.168.50.0/24" | attr "name""#, "eth1"),
            (r#"GetAllInterfaces | exclude "name" "lo|wg0" | join "name" ",""#, "eth0,eth1"),
        ] {
            assert_eq!(evaluate(text).as_deref(), Ok(picked), "{text}");
        }
        assert!(
            evaluate(r#"GetAllInterfaces | math "address" "+1""#)
                .unwrap_err()
                .contains("not supported")
        );
    }
}
