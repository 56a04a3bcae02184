//! A task's host name, `/etc/hosts` and `/etc/resolv.conf`.

use std::net::IpAddr;

use piton_hook::documents::{Dns, Network, TaskNetwork};
use piton_hook::patches::{self, Operation};
use piton_hook::{Result, Task, Validation, networks};
use piton_hook_common::block::has_reference;
use piton_hook_common::discovery::Address;
use serde_json::Value;

const LOOPBACK: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";
/// Docker's word for the host's address.
const HOST_GATEWAY: &str = "host-gateway";

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic())
}

fn extra_host(entry: &str) -> Option<(&str, &str)> {
    let (name, address) = entry.split_once(['=', ':'])?;
    let address = address.trim_matches(['[', ']']);
    (is_word(name) && (address == HOST_GATEWAY || address.parse::<IpAddr>().is_ok()))
        .then_some((name, address))
}

pub fn validate(
    validation: &Validation,
    hostname: Option<&String>,
    dns: &Dns,
    extra_hosts: &[String],
) {
    for (setting, problem) in problems(hostname, dns, extra_hosts, false) {
        validation.add_error(&[setting.into()], &problem);
    }
    let servers =
        dns.servers.iter().filter(|it| is_word(it) && !has_reference(it)).cloned().collect();
    if let Err(why) = networks::resolver(
        &networks::Dns { servers, searches: Vec::new(), options: Vec::new() },
        true,
    ) {
        validation.add_lack(&["dns_servers".into()], &why.to_string());
    }
}

/// Each problem with the setting that it is in. Before a start, references are not judged.
fn problems(
    hostname: Option<&String>,
    dns: &Dns,
    extra_hosts: &[String],
    is_final: bool,
) -> Vec<(&'static str, String)> {
    let mut problems = Vec::new();
    let mut judge = |setting, what: &str, text: &String, is_valid: bool, fix: &str| {
        if !is_valid && (is_final || !has_reference(text)) {
            problems.push((setting, format!("the {what} {text:?} is not supported; {fix}")));
        }
    };
    for name in hostname.into_iter() {
        judge(
            "hostname",
            "hostname",
            name,
            is_word(name) && name.len() <= 64 && !has_reference(name),
            "use 1 to 64 characters, with no space and no variable that a template sets",
        );
    }
    for server in &dns.servers {
        judge("dns_servers", "DNS server", server, is_word(server), "use an IP address");
    }
    for word in dns.searches.iter().chain(&dns.options) {
        judge("dns_options", "DNS setting", word, is_word(word), "use one word");
    }
    for entry in extra_hosts {
        judge(
            "extra_hosts",
            "extra host",
            entry,
            extra_host(entry).is_some(),
            "write \"NAME:ADDRESS\"",
        );
    }
    problems
}

/// `of_cni` is what the network's plugins say of DNS. A container's setting wins over its group's.
pub fn give(
    task: &Task,
    own: &TaskNetwork,
    group: &Network,
    place: &Address,
    of_cni: &Value,
) -> Result {
    let (is_on_host, is_container) = (own.attachment == "host", task.spec().image().is_some());
    // Where a variable stands for the host's loopback, the host is meant, and not this network's own.
    let expand_one = |text: &String| match place.gateway.as_ref().filter(|_| has_reference(text)) {
        Some(gateway) => task.expand(text).replace("127.0.0.1", gateway),
        None => task.expand(text),
    };
    let expand = |texts: &[String]| Vec::from_iter(texts.iter().map(expand_one));
    let choose = |own: &[String], group: &[String], key: &str| match (own, group) {
        ([], []) => serde_json::from_value(of_cni[key].clone()).unwrap_or_default(),
        ([], chosen) | (chosen, _) => expand(chosen),
    };
    let mut dns = own.dns.clone();
    dns.servers = choose(&own.dns.servers, &group.dns.servers, "nameservers");
    dns.searches = choose(&own.dns.searches, &group.dns.searches, "search");
    dns.options = choose(&own.dns.options, &group.dns.options, "options");
    let written =
        own.hostname.as_ref().or(group.hostname.as_ref().filter(|_| own.attachment == "group"));
    let hostname = written.map(|name| task.expand(name));
    let hostname = hostname
        .or_else(|| (is_container && !is_on_host).then(|| task.allocation().id()[..8].into()));
    let extra_hosts = expand(&own.extra_hosts);
    if let Some((_, problem)) = problems(hostname.as_ref(), &dns, &extra_hosts, true).pop() {
        return Err(problem.into());
    }

    let mut hosts =
        if is_container && !is_on_host { LOOPBACK.into() } else { networks::hosts()? + "\n" };
    for (name, address) in extra_hosts.iter().filter_map(|entry| extra_host(entry)) {
        let gateway = place.gateway.as_deref().unwrap_or("127.0.0.1");
        hosts += &format!("{}\t{name}\n", if address == HOST_GATEWAY { gateway } else { address });
    }
    if let Some(name) = &hostname {
        hosts += &format!("{}\t{name}\n", place.address.as_deref().unwrap_or("127.0.1.1"));
        patches::launch(Operation::Fill, &["hostname"], name)?;
    }
    let dns = networks::Dns { servers: dns.servers, searches: dns.searches, options: dns.options };
    patches::launch(
        Operation::Fill,
        &["files", "/etc/resolv.conf"],
        &networks::resolver(&dns, is_on_host)?,
    )?;
    patches::launch(Operation::Fill, &["files", "/etc/hosts"], &hosts).map(drop)
}
