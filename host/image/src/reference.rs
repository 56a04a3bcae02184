//! Image names, with Docker's defaults.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use crate::ImageError;
use crate::digest::Digest;

pub const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_API: &str = "registry-1.docker.io";
const MAX_NAME_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

#[derive(Debug, Clone, PartialEq)]
pub struct Reference {
    /// A host, and perhaps a port.
    pub registry: String,
    pub repository: String,
    pub version: Version,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Version {
    Tag(String),
    Digest(Digest),
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self, ImageError> {
        let invalid = |why: &str| ImageError::Reference(why.into());
        let (text, digest) = match text.split_once('@') {
            Some((_, rest)) if rest.contains('/') => {
                return Err(invalid("credentials belong in `auth`, not in the name"));
            }
            Some((name, digest)) => (name, Some(digest.parse().map_err(invalid)?)),
            None => (text, None),
        };
        if text.contains("://") {
            return Err(invalid("an image's name has no scheme, such as `oci://` or `https://`"));
        }
        let (name, tag) = match text.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, tag),
            _ => (text, "latest"),
        };
        let (registry, path) = match name.split_once('/') {
            Some((first, path)) if first.contains(['.', ':']) || first == "localhost" => {
                (canonical_registry(first), path)
            }
            _ => (DOCKER_HUB.into(), name),
        };
        if !is_registry(&registry) {
            return Err(invalid("the registry is not a host with an optional port"));
        }
        if path.len() > MAX_NAME_BYTES || !path.split('/').all(is_name_part) {
            return Err(invalid(
                "a name is up to 255 lower-case letters and digits, joined by `.`, `_`, `-` or `/`",
            ));
        }
        if !is_tag(tag) {
            return Err(invalid("a tag is up to 128 letters, digits, `.`, `_` and `-`"));
        }
        let official = registry == DOCKER_HUB && !path.contains('/');
        Ok(Self {
            registry,
            repository: if official { format!("library/{path}") } else { path.into() },
            version: digest.map_or_else(|| Version::Tag(tag.into()), Version::Digest),
        })
    }

    /// Where the registry's API is served.
    pub fn api_host(&self) -> &str {
        if self.registry == DOCKER_HUB { DOCKER_HUB_API } else { &self.registry }
    }
}

/// One spelling for each registry, since Docker Hub has three.
pub fn canonical_registry(host: &str) -> String {
    match host.to_ascii_lowercase() {
        host if host == "index.docker.io" || host == DOCKER_HUB_API => DOCKER_HUB.into(),
        host => host,
    }
}

pub fn is_loopback(registry: &str) -> bool {
    let host = split_port(registry).0.trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

pub fn allows_plain_http(registry: &str, insecure_registries: &[String]) -> bool {
    is_loopback(registry)
        || insecure_registries.iter().any(|listed| listed.eq_ignore_ascii_case(registry))
}

fn split_port(registry: &str) -> (&str, Option<&str>) {
    match registry.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
        _ => (registry, None),
    }
}

fn is_registry(registry: &str) -> bool {
    let (host, port) = split_port(registry);
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    is_host && port.is_none_or(|port| port.parse::<u16>().is_ok())
}

fn is_name_part(part: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    part.starts_with(plain)
        && part.ends_with(plain)
        && part.chars().all(|c| plain(c) || matches!(c, '.' | '_' | '-'))
}

fn is_tag(tag: &str) -> bool {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= MAX_TAG_BYTES
        && tag.starts_with(word)
        && tag.chars().all(|c| word(c) || matches!(c, '.' | '-'))
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(tag) => tag.fmt(f),
            Self::Digest(digest) => digest.fmt(f),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if matches!(self.version, Version::Tag(_)) { ':' } else { '@' };
        write!(f, "{}/{}{separator}{}", self.registry, self.repository, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_reference_is_refused_or_reads_back_as_itself() {
        let pinned = format!("[::1]:5000/a/b_c@sha256:{}", "0a".repeat(32));
        piton_testing::fuzz::run(&["redis", "example.com:443/team/app:1.2-x", &pinned], |text| {
            if let Ok(shown) = Reference::parse(text).map(|it| it.to_string()) {
                assert_eq!(Reference::parse(&shown).unwrap().to_string(), shown);
                assert!(
                    shown.bytes().all(|byte| byte.is_ascii_graphic()) && !shown.contains("/../")
                );
            }
        });
    }

    #[test]
    fn short_names_get_dockers_defaults() {
        let digest = Digest::of("");
        for (short, full) in [
            ("redis", "docker.io/library/redis:latest"),
            ("redis:7.2", "docker.io/library/redis:7.2"),
            ("amazon/aws-ebs-csi-driver:v1", "docker.io/amazon/aws-ebs-csi-driver:v1"),
            ("index.docker.io/redis", "docker.io/library/redis:latest"),
            ("localhost/app", "localhost/app:latest"),
            ("box:5000/a/b/c", "box:5000/a/b/c:latest"),
            ("[::1]:5000/app:V_1", "[::1]:5000/app:V_1"),
            (&format!("Reg.example/app:1@{digest}"), &format!("reg.example/app@{digest}")),
        ] {
            assert_eq!(Reference::parse(short).unwrap().to_string(), full);
        }
        assert_eq!(Reference::parse("redis").unwrap().api_host(), "registry-1.docker.io");
    }

    #[test]
    fn a_name_that_could_change_the_url_is_refused() {
        for bad in ["", "Redis", "a/../b", "a.b/", "a?x", "a:", "a:b#c", "a.b#/c", "a@sha256:1"] {
            assert!(Reference::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_password_in_a_name_is_not_repeated() {
        let name = "me:hunter2@reg.example/app";
        let message = Reference::parse(name).unwrap_err().about(name).to_string();
        assert!(message.starts_with("reg.example/app: ") && !message.contains("hunter2"));
    }

    #[test]
    fn plain_http_is_for_loopback_and_listed_registries() {
        let listed = ["box:5000".to_string()];
        for registry in ["localhost", "localhost:1", "127.0.0.2:80", "[::1]", "box:5000"] {
            assert!(allows_plain_http(registry, &listed), "{registry}");
        }
        for registry in ["box", "box:5001", "localhost.example", "127.0.0.1.example", "10.0.0.1"] {
            assert!(!allows_plain_http(registry, &listed), "{registry}");
        }
    }
}
