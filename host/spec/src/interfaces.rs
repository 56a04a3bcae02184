//! The addresses of this machine's network interfaces, and the host networks among them.

use std::ffi::CStr;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Interface {
    pub name: String,
    pub address: IpAddr,
    pub prefix: u32,
}

/// Whether a port can be published there. A router may forward another address to this machine.
pub fn is_own(address: &IpAddr) -> bool {
    address.is_loopback() || list().iter().any(|own| own.address == *address)
}

/// Those of the calling thread's network namespace that are up, IPv4 first.
pub fn list() -> Vec<Interface> {
    let (mut first, mut found) = (std::ptr::null_mut(), Vec::new());
    // SAFETY: the list is libc's until it is freed here, and each address is null or as long as
    // its family says.
    unsafe {
        let ip = |address: *const libc::sockaddr| match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let address = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(IpAddr::from(address.sin_addr.s_addr.to_ne_bytes()))
            }
            libc::AF_INET6 => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        };
        if libc::getifaddrs(&raw mut first) != 0 {
            return found;
        }
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let is_up = entry.ifa_flags & libc::IFF_UP.unsigned_abs() != 0;
            if let (true, Some(address), Some(mask)) =
                (is_up, ip(entry.ifa_addr), ip(entry.ifa_netmask))
            {
                let name = CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned();
                let prefix = ipnet::ip_mask_to_prefix(mask).unwrap_or_default().into();
                found.push(Interface { name, address, prefix });
            }
        }
        libc::freeifaddrs(first);
    }
    found.sort_by_key(|it| it.address.is_ipv6());
    found
}

/// A `host_network` block of the config. It has at least one of the two.
#[derive(Debug, Clone, PartialEq)]
pub struct HostNetwork {
    pub interface: Option<String>,
    pub cidr: Option<IpNet>,
}

impl HostNetwork {
    pub fn address(&self, interfaces: &[Interface]) -> Option<IpAddr> {
        let fits = |it: &&Interface| {
            self.interface.as_ref().is_none_or(|name| *name == it.name)
                && self.cidr.is_none_or(|range| range.contains(&it.address))
                && !matches!(it.address, IpAddr::V6(address) if address.is_unicast_link_local())
        };
        interfaces.iter().find(fits).map(|it| it.address)
    }
}
