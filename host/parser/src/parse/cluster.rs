//! The `cluster` block of the agent's config.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use piton_spec::config::{ClusterConfig, ClusterTls};

use super::block::Block;
use super::checked::{path, period};
use super::convert::Strings;
use crate::error::{Problem, Result, quoted};

const RPC_PORT: u16 = 4647;

pub fn read(block: &mut Block, base_dir: &Path) -> Result<ClusterConfig> {
    let Strings(written) = block.or_default("servers")?;
    let invalid = |text: &str| {
        let cause = format!("{} is not a server's address", quoted(text));
        Problem::new(block.place("servers"), cause, "write \"HOST\" or \"HOST:4647\"")
    };
    let servers = written.iter().map(|text| address(text.trim()).ok_or_else(|| invalid(text)));
    let cluster = ClusterConfig {
        servers: servers.collect::<Result<_>>()?,
        tls: block.one("tls", |block| tls(block, base_dir))?,
        introduction_token_file: path(block, "introduction_token_file", base_dir)?,
        fencing: block.get("fencing")?.unwrap_or(true),
        down_after: period(block, "down_after")?,
        attributes: block.map("attributes")?,
        reserved_cpu_mhz: block.number("reserved_cpu", 0..=u32::MAX)?.unwrap_or(0),
        reserved_memory_mb: block.number("reserved_memory", 0..=u32::MAX)?.unwrap_or(0),
    };
    block.finish()?;
    if cluster.servers.is_empty() {
        return Err(block.missing("servers", "add `servers = [\"HOST:4647\"]`"));
    }
    Ok(cluster)
}

fn tls(block: &mut Block, base_dir: &Path) -> Result<ClusterTls> {
    let mut file =
        |name| path(block, name, base_dir)?.ok_or_else(|| block.missing(name, "name a PEM file"));
    Ok(ClusterTls {
        ca_file: file("ca_file")?,
        cert_file: file("cert_file")?,
        key_file: file("key_file")?,
    })
}

fn address(text: &str) -> Option<String> {
    if let Ok(address) = text.parse::<SocketAddr>() {
        return Some(address.to_string());
    } else if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Some(SocketAddr::new(ip, RPC_PORT).to_string());
    }
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, port.parse().ok()?),
        None => (text, RPC_PORT),
    };
    let is_name =
        !host.is_empty() && host.chars().all(|it| it.is_ascii_alphanumeric() || ".-_".contains(it));
    is_name.then(|| format!("{host}:{port}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_server_is_a_host_with_or_without_its_port() {
        for (written, read) in [
            ("a.example", "a.example:4647"),
            ("a:1", "a:1"),
            ("::1", "[::1]:4647"),
            ("[::1]:2", "[::1]:2"),
        ] {
            assert_eq!(super::address(written).as_deref(), Some(read));
        }
        for written in ["", "http://a:4646", "a:", "a:99999", "provider=aws tag_key=x"] {
            assert_eq!(super::address(written), None, "{written}");
        }
    }
}
