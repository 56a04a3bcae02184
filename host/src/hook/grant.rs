//! What each host function needs, and the config line that would allow it.

use std::fmt;
use std::path::Path;

use crate::spec::hook::{Access, Grants};

#[derive(Debug, Clone, Copy)]
pub enum Need<'a> {
    Env,
    Mounts,
    HostPath(&'a Path),
    Files(Access),
    Volumes(Access),
    Http {
        host: &'a str,
        port: u16,
    },
    Exec,
    Signal,
    Restart,
    /// Another hook's keys.
    Resources(&'a str),
    Csi,
    Plugins,
    Interface(&'a str),
}

impl Need<'_> {
    pub fn is_met_by(self, grants: &Grants) -> bool {
        match self {
            Self::Env => grants.env,
            Self::Mounts => grants.mounts,
            Self::HostPath(path) => grants.host_paths.iter().any(|granted| granted == path),
            Self::Files(access) => grants.files >= Some(access),
            Self::Volumes(access) => grants.volumes >= Some(access),
            Self::Http { host, port } => grants.http.iter().any(|it| allows(it, host, port)),
            Self::Exec => grants.exec,
            Self::Signal => grants.signal,
            Self::Restart => grants.restart,
            Self::Resources(hook) => grants.resources.iter().any(|it| it == hook || it == "*"),
            Self::Csi => grants.csi,
            Self::Plugins => grants.plugins,
            Self::Interface(name) => grants.interfaces.iter().any(|it| it == name),
        }
    }

    /// What was asked for, and the line of the `grant` block that allows it.
    fn describe(self) -> (&'static str, String) {
        match self {
            Self::Env => ("set variables", "env = true".into()),
            Self::Mounts => ("add mounts", "mounts = true".into()),
            Self::HostPath(path) => ("mount that host path", format!("host_paths = [{path:?}]")),
            Self::Files(access) => ("use the task's files", format!("files = \"{access}\"")),
            Self::Volumes(access) => ("use the task's volumes", format!("volumes = \"{access}\"")),
            Self::Http { host, port } => {
                ("call that address", format!("http = [\"{host}:{port}\"]"))
            }
            Self::Exec => ("run commands in the task", "exec = true".into()),
            Self::Signal => ("signal the task", "signal = true".into()),
            Self::Restart => ("restart the task", "restart = true".into()),
            Self::Resources(hook) => {
                ("read that hook's resources", format!("resources = [{hook:?}]"))
            }
            Self::Csi => ("take CSI steps", "csi = true".into()),
            Self::Plugins => ("manage CSI plugins", "plugins = true".into()),
            Self::Interface(name) => ("import that interface", format!("interfaces = [{name:?}]")),
        }
    }
}

/// The refusal.
impl fmt::Display for Need<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, line) = self.describe();
        write!(f, "it may not {what}; to allow it, add to its hook block: grant {{ {line} }}")
    }
}

/// An entry is `host:port`, or a bare host for ports 80 and 443. `*.` stands for any subdomain.
fn allows(entry: &str, host: &str, port: u16) -> bool {
    let with_port =
        entry.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (pattern, ports) = with_port.map_or((entry, [80, 443]), |(host, port)| (host, [port; 2]));
    let (pattern, host) = (pattern.to_ascii_lowercase(), host.to_ascii_lowercase());
    let subdomains = pattern.strip_prefix('*').filter(|suffix| suffix.starts_with('.'));
    ports.contains(&port) && subdomains.map_or(host == pattern, |suffix| host.ends_with(suffix))
}

#[cfg(test)]
mod tests {
    use super::allows;

    #[test]
    fn an_http_grant_covers_only_its_host_and_port() {
        assert!(allows("vault.test:8200", "Vault.test", 8200));
        assert!(!allows("vault.test:8200", "vault.test", 443));
        assert!(allows("vault.test", "vault.test", 443));
        assert!(!allows("vault.test", "vault.test", 8200));
        assert!(allows("*.corp.test", "a.corp.test", 80));
        assert!(!allows("*.corp.test", "evilcorp.test", 80));
        assert!(allows("[::1]:8200", "[::1]", 8200));
        assert!(allows("[::1]", "[::1]", 80));
    }
}
