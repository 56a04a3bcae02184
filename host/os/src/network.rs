//! Network namespaces that outlive their maker, and what tasks in them need of the host's network.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use rustix::mount::{UnmountFlags, mount_bind, unmount};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::{Context, if_found};

/// As in Docker: any user may listen on a low port, and ping without `NET_RAW`.
const SETTINGS: [(&str, &str); 2] = [
    ("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"),
    ("/proc/sys/net/ipv4/ping_group_range", "0 2147483647"),
];

const RESOLV_CONF: &str = "/etc/resolv.conf";
/// Names the servers that systemd-resolved itself asks.
const UPSTREAM_RESOLV_CONF: &str = "/run/systemd/resolve/resolv.conf";

pub fn is_namespace(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|it| i128::from(it.f_type) == libc::NSFS_MAGIC.into())
}

/// Makes one whose loopback is up, and keeps it in a mount at `path`.
pub fn create_namespace(path: &Path) -> io::Result<()> {
    File::create(path).context(format_args!("create {path:?}"))?;
    let created = on_own_thread(|| {
        // SAFETY: only this thread's network namespace changes.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
        add_loopback_flags(libc::IFF_UP)?;
        // Tasks run without them, as they must where /proc/sys is read-only.
        SETTINGS.iter().for_each(|(file, value)| _ = fs::write(file, value));
        Ok(mount_bind("/proc/thread-self/ns/net", path)?)
    });
    created.context("create a network namespace")
}

pub fn remove_namespace(path: &Path) -> io::Result<()> {
    if is_namespace(path) {
        unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)
            .context(format_args!("unmount {path:?}"))?;
    }
    if_found(fs::remove_file(path)).map(drop).context(format_args!("remove {path:?}"))
}

pub fn in_namespace<T: Send>(path: &Path, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    on_own_thread(|| {
        move_into_link_name_space(File::open(path)?.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(work())
    })
}

/// Whether this process may change the network that it is in.
pub fn may_administer() -> bool {
    add_loopback_flags(0).is_ok()
}

/// For TCP and for UDP, on one address or else on all of both families.
pub fn is_port_free(address: Option<IpAddr>, port: u16) -> bool {
    let all = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    let is_taken =
        |bound: io::Result<()>| bound.is_err_and(|it| it.kind() == io::ErrorKind::AddrInUse);
    !address.as_ref().map_or(&all[..], std::slice::from_ref).iter().any(|address| {
        is_taken(TcpListener::bind((*address, port)).map(drop))
            || is_taken(UdpSocket::bind((*address, port)).map(drop))
    })
}

/// The text of a task's `/etc/resolv.conf`. Each empty list leaves the host's setting.
pub fn resolver(
    [servers, searches, options]: [&[String]; 3],
    is_in_hosts_network: bool,
    read: impl Fn(&str) -> String,
) -> String {
    let of_host = if is_in_hosts_network { read(RESOLV_CONF) } else { without_loopback(read) };
    let mut lines = Vec::new();
    for (word, values) in [("nameserver", servers), ("search", searches), ("options", options)] {
        let is_kept = |line: &&str| {
            line.starts_with(word) || (word == "search" && line.starts_with("domain"))
        };
        match word {
            _ if values.is_empty() => {
                lines.extend(of_host.lines().filter(is_kept).map(String::from))
            }
            "nameserver" => lines.extend(values.iter().map(|value| format!("{word} {value}"))),
            _ => lines.push(format!("{word} {}", values.join(" "))),
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// The host's settings, with only the servers that another network namespace can reach.
fn without_loopback(read: impl Fn(&str) -> String) -> String {
    let server = |line: &str| line.strip_prefix("nameserver")?.trim().parse::<IpAddr>().ok();
    let reachable = |path| -> String {
        let text = read(path);
        text.split_inclusive('\n')
            .filter(|it| !server(it).is_some_and(|it| it.is_loopback()))
            .collect()
    };
    let mut texts = [RESOLV_CONF, UPSTREAM_RESOLV_CONF].into_iter().map(reachable);
    let has_server = |text: &String| text.lines().any(|line| server(line).is_some());
    texts.find(has_server).unwrap_or_else(|| read(RESOLV_CONF))
}

/// A thread that has changed its namespace must not go back to a pool.
fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().map_err(|_| io::Error::other("a thread panicked"))?
    })
}

fn add_loopback_flags(flags: i32) -> io::Result<()> {
    let socket = rustix::net::socket_with(
        rustix::net::AddressFamily::UNIX,
        rustix::net::SocketType::DGRAM,
        rustix::net::SocketFlags::CLOEXEC,
        None,
    )?;
    let check = |result| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
    // SAFETY: zeroes are a valid request, and both calls use only its name and its flags.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        std::ptr::copy_nonoverlapping(c"lo".as_ptr(), request.ifr_name.as_mut_ptr(), 2);
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFFLAGS, &raw mut request))?;
        request.ifr_ifru.ifru_flags |= i16::try_from(flags).unwrap_or_default();
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_of_its_own_gets_servers_that_it_can_reach() {
        let of_host = |text: &'static str| {
            resolver([&[], &[], &[]], false, |path| {
                if path == RESOLV_CONF { text } else { "nameserver 10.0.0.2\n" }.into()
            })
        };
        assert_eq!(of_host("nameserver 127.0.0.53\noptions edns0\n"), "nameserver 10.0.0.2\n");
        assert_eq!(of_host("nameserver ::1\nnameserver 10.0.0.1\n"), "nameserver 10.0.0.1\n");
    }

    #[test]
    fn a_port_is_taken_by_either_protocol() {
        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        for port in [tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port()] {
            assert!(!is_port_free(None, port));
            assert!(is_port_free(Some([127, 77, 3, 1].into()), port));
        }
    }
}
