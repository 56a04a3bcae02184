//! Which addresses a hook may reach.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use piton_os::network::in_namespace;
use piton_spec::hook::GrantForm;
use piton_spec::interfaces;
use piton_spec::job::Port;
use tokio::net::lookup_host;

use crate::call::{HookCall, Services};
use crate::definition::Definition;
use crate::grant::Grant;
use crate::reach::{self, ANY_HOST};
use crate::subject::AllocScope;

const IMPORTS: &[(&str, &[&str])] = &[
    ("wasi:http/outgoing-handler", &[]),
    ("piton:hook/fetch", &["send"]),
    ("piton:hook/connections", &["probe"]),
];

pub const HOSTS: Grant = Grant {
    name: "http",
    form: GrantForm::Names { example: "HOST:PORT", check: check_host },
    allows: "call that address",
    needed: "for each host that it calls",
    imports: IMPORTS,
};

pub const OWN_PORTS: Grant = Grant {
    name: "own_ports",
    form: GrantForm::Flag,
    allows: "call its allocation's ports",
    needed: "to call its allocation's ports",
    imports: IMPORTS,
};

fn check_host(entry: &str) -> Result<(), (&'static str, &'static str)> {
    if entry.is_empty() || entry.contains(['/', '@', ' ']) {
        return Err((
            "is not a host",
            "write \"HOST\" or \"HOST:PORT\", without a scheme or a path",
        ));
    }
    Ok(())
}

/// Judges the addresses that one call wants to reach.
#[derive(Clone)]
pub struct Gate {
    services: Arc<Services>,
    hook: Arc<Definition>,
    alloc: Option<Arc<AllocScope>>,
}

/// On whose word an address is reached.
pub enum Route {
    /// The grant names it.
    Named,
    /// Only these addresses, which are what the host's name resolved to, have been judged.
    To(Vec<SocketAddr>),
}

pub enum Denied {
    Refused(String),
    Unresolved(std::io::Error),
}

impl Gate {
    pub fn of(call: &HookCall) -> Self {
        Self {
            services: call.services.clone(),
            hook: call.hook.clone(),
            alloc: call.subject().alloc().cloned(),
        }
    }

    /// `host` is as a URL has it. No name is looked up for what `is_stubbed`.
    pub async fn pass(&self, host: &str, port: u16, is_stubbed: bool) -> Result<Route, Denied> {
        let (grants, entries) = (&self.hook.grants, self.entries());
        let is_named = |host: &str| entries.iter().any(|entry| reach::allows(entry, host, port));
        let literal = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
        if is_named(host) {
            return Ok(Route::Named);
        }
        let own = literal.filter(|address| self.is_own(*address, port));
        if let Some(address) = own.filter(|_| OWN_PORTS.is_in(grants)) {
            return Ok(Route::To(vec![(address, port).into()]));
        }
        let refusal = |host: &str| {
            HOSTS
                .check_entry(grants, &format!("{host}:{port}"), |_| false)
                .err()
                .unwrap_or_default()
        };
        if !entries.iter().any(|entry| reach::host_for(entry, port) == Some(ANY_HOST)) {
            return Err(Denied::Refused(
                own.and_then(|_| OWN_PORTS.check(grants).err()).unwrap_or_else(|| refusal(host)),
            ));
        }
        if is_stubbed && literal.is_none() {
            return Ok(Route::To(Vec::new()));
        }
        let addresses: Vec<_> =
            lookup_host(format!("{host}:{port}")).await.map_err(Denied::Unresolved)?.collect();
        let is_off_hosts_network =
            self.alloc.as_ref().is_some_and(|it| it.group().is_off_hosts_network());
        let objection = |address: &SocketAddr| {
            let shown = if address.is_ipv6() {
                format!("[{}]", address.ip())
            } else {
                address.ip().to_string()
            };
            reach::objection(address.ip(), is_off_hosts_network).filter(|_| !is_named(&shown))
        };
        let (passed, refused): (Vec<_>, Vec<_>) =
            addresses.into_iter().partition(|it| objection(it).is_none());
        match refused.first().and_then(objection).filter(|_| passed.is_empty()) {
            Some(what) => Err(Denied::Refused(format!("{host} is {what}, so {}", refusal(host)))),
            None => Ok(Route::To(passed)),
        }
    }

    /// `config:KEY` stands for the host and port of the URL that the hook's config has there.
    fn entries(&self) -> Vec<String> {
        let resolve = |entry: &str| {
            let Some(path) =
                entry.strip_prefix("config:").filter(|it| it.starts_with(char::is_alphabetic))
            else {
                return Some(entry.to_owned());
            };
            let config: serde_json::Value = serde_json::from_str(&self.hook.config).ok()?;
            let url = reqwest::Url::parse(
                path.split('.').try_fold(&config, |it, key| it.get(key))?.as_str()?,
            )
            .ok()?;
            Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
        };
        self.hook.grants.entries(HOSTS.name).filter_map(resolve).collect()
    }

    /// A port that others may share is not the allocation's alone, and nor is any once it has ended.
    fn is_own(&self, address: IpAddr, port: u16) -> bool {
        let Some(alloc) = self.alloc.as_ref().filter(|it| !it.live.condition().ended) else {
            return false;
        };
        let placement = alloc.live.placement();
        let is_usual = [alloc.facts.address(), "127.0.0.1"].contains(&address.to_string().as_str());
        let is_it = |it: &Port| {
            let is_there = placement.addresses.get(&it.label).is_some_and(|own| *own == address);
            placement.ports.get(&it.label) == Some(&port)
                && !it.ignore_collision
                && (is_there || (is_usual && it.host_network.is_none()))
        };
        let holds = |namespace: &std::path::PathBuf| {
            in_namespace(namespace, interfaces::list)
                .is_ok_and(|all| all.iter().any(|it| it.address == address))
        };
        alloc.group().ports.iter().any(is_it)
            // A task that may change its network could give itself any address.
            || (reach::objection(address, true).is_none()
                && self.services.data_dir.namespaces(&alloc.id).all().iter().any(holds))
    }
}
