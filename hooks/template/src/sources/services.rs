//! `service` and `nomadService`, and the lists of their names.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use piton_hook::hook_resources::{self, Scope};
use piton_hook::{Result, documents};
use piton_hook_common::discovery::{Address, Registration};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::{Sources, consul};

const KEYS: &str = "services/service/";

/// `[TAG.]NAME[@DATACENTER][~NEAR][|STATUSES]`
pub struct Query<'a> {
    pub tag: Option<&'a str>,
    pub name: &'a str,
    pub datacenter: Option<&'a str>,
    statuses: Vec<&'a str>,
}

impl<'a> Query<'a> {
    fn parse(written: &'a str) -> Self {
        let (rest, statuses) = written.split_once('|').unwrap_or((written, "passing"));
        let rest = rest.split('~').next().unwrap_or_default();
        let (rest, datacenter) =
            rest.split_once('@').map_or((rest, None), |(rest, it)| (rest, Some(it)));
        let (tag, name) =
            rest.rsplit_once('.').map_or((None, rest), |(tag, name)| (Some(tag), name));
        Self {
            tag,
            name: name.trim(),
            datacenter,
            statuses: statuses.split([',', '|']).map(str::trim).collect(),
        }
    }
}

/// Those that the agent keeps: of one name, or with none of all.
fn registrations(
    sources: &Sources,
    provider: &str,
    name: Option<&str>,
) -> Result<Vec<Registration>> {
    let (map, start) = (
        hook_resources::read_at(Scope::Node)?,
        name.map_or(KEYS.into(), |name| format!("{KEYS}{name}/")),
    );
    sources.watch(&map, &format!("{start}*"), &format!("{KEYS}*"))?;
    let namespace = sources.task.allocation().job().namespace();
    let keys = map.keys().into_iter().filter(|key| key.starts_with(&start));
    let mut found = keys
        .filter_map(|key| map.get_json::<Registration>(&key).transpose())
        .collect::<Result<Vec<_>>>()?;
    // Consul knows nothing of namespaces.
    found.retain(|it| {
        it.provider == provider && (provider == "consul" || it.namespace == namespace)
    });
    Ok(found)
}

/// From a network of its own, the task reaches the host's ports through its gateway.
fn as_reached(sources: &Sources, mut instances: Vec<Json>) -> Result<Json> {
    if let Some(gateway) = Address::of(Some(&sources.task.name()))?.gateway {
        let is_loopback = |it: &&mut Json| {
            it["Address"]
                .as_str()
                .and_then(|it| it.parse::<IpAddr>().ok())
                .is_some_and(|it| it.is_loopback())
        };
        instances.iter_mut().filter(is_loopback).for_each(|it| it["Address"] = json!(gateway));
    }
    Ok(instances.into())
}

fn has_tag(query: &Query, it: &Registration) -> bool {
    query.tag.is_none_or(|tag| it.tags.iter().any(|own| own == tag))
}

/// `NAME`, or `COUNT KEY NAME` for a choice that stays much the same as instances come and go.
pub fn of_nomad(sources: &Sources, arguments: &[String]) -> Result<Json> {
    let (choice, written) = match arguments {
        [name] => (None, name),
        [count, key, name] => (Some((count.parse::<usize>()?, key)), name),
        _ => return Err("it takes a name, or a count, a key and a name".into()),
    };
    let (query, node) = (Query::parse(written), documents::node()?);
    let mut found = registrations(sources, "nomad", Some(query.name))?;
    found.retain(|it| has_tag(&query, it));
    if let Some((count, key)) = choice {
        found.sort_by_cached_key(|it| Sha256::digest(format!("{key} {}", it.id)));
        found.truncate(count);
    }
    let described = found.iter().map(|it| {
        json!({
            "ID": it.id, "Name": it.name, "Address": it.address, "Port": it.port,
            "Node": it.node.as_ref().unwrap_or(&node.id),
            "Datacenter": it.datacenter.as_ref().unwrap_or(&node.datacenter),
            "Tags": it.tags, "JobID": it.job, "AllocID": it.allocation,
        })
    });
    as_reached(sources, described.collect())
}

pub fn of_consul(sources: &Sources, arguments: &[String]) -> Result<Json> {
    let written = arguments.join("|");
    let query = Query::parse(&written);
    let mut instances = match consul::instances(sources, &query)? {
        Some(instances) => instances,
        None => {
            let node = documents::node()?;
            let found = registrations(sources, "consul", Some(query.name))?.into_iter();
            let found = found.filter(|it| {
                has_tag(&query, it) && query.datacenter.is_none_or(|name| name == node.datacenter)
            });
            let described = found.map(|it| {
                json!({
                    "ID": it.id, "Name": it.name, "Address": it.address, "Port": it.port, "Tags": it.tags,
                    "ServiceMeta": it.meta, "Status": it.status(),
                    "Node": node.name, "NodeID": node.id, "NodeAddress": node.address, "NodeMeta": node.meta,
                })
            });
            described.collect()
        }
    };
    instances.retain(|it| {
        query.statuses.iter().any(|status| *status == "any" || it["Status"] == *status)
    });
    as_reached(sources, instances)
}

pub fn names(sources: &Sources, provider: &str) -> Result<Json> {
    let mut tags = BTreeMap::<_, BTreeSet<_>>::new();
    for it in registrations(sources, provider, None)? {
        tags.entry(it.name).or_default().extend(it.tags);
    }
    Ok(tags.into_iter().map(|(name, tags)| json!({ "Name": name, "Tags": tags })).collect())
}
