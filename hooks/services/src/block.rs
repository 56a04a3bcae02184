//! A `service` block, with its checks.

use std::collections::BTreeMap;
use std::time::Duration;

use piton_hook_common::block::{Fields, has_reference};
use piton_hook_common::discovery::Status;

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_NAME_BYTES: usize = 128;
const ADDRESS_MODES: [&str; 5] = ["auto", "host", "alloc", "alloc_ipv6", "driver"];
const ON_UPDATE: [&str; 3] = ["require_healthy", "ignore_warnings", "ignore"];

/// What a block may refer to.
pub struct Surroundings {
    /// Set if the block stands in a task.
    pub task: Option<String>,
    pub tasks: Vec<String>,
    /// The labels of the ports, as the block's task has them.
    pub ports: Vec<String>,
    pub is_canary: bool,
}

pub struct Service {
    pub name: Option<String>,
    pub provider: &'static str,
    pub endpoint: Endpoint,
    /// Set for a task's service, and for a group's that names one.
    pub task: Option<String>,
    pub tags: Vec<String>,
    pub meta: BTreeMap<String, String>,
    pub tagged_addresses: BTreeMap<String, String>,
    pub enable_tag_override: bool,
    /// When it passes, and when it warns.
    pub weights: Option<[u32; 2]>,
    pub checks: Vec<Check>,
}

/// Where a service or a check is reached.
#[derive(Clone)]
pub struct Endpoint {
    pub address: Option<String>,
    /// A label or a number.
    pub port: Option<String>,
    /// Whether it is the address within the task's network, and not the host's.
    pub is_inside: bool,
    pub is_ipv6: bool,
}

pub struct Check {
    pub name: String,
    pub probe: Probe,
    pub endpoint: Endpoint,
    pub task: Option<String>,
    pub interval: Duration,
    pub timeout: Duration,
    pub initial_status: Status,
    pub success_before_passing: u32,
    pub failures_before_warning: u32,
    pub failures_before_critical: u32,
    pub notes: Option<String>,
    pub restart: Option<Restart>,
    /// The worst status that holds no deployment back.
    pub tolerated: Status,
}

pub enum Probe {
    Tcp,
    Http(Http),
    Script(Vec<String>),
}

pub struct Http {
    pub scheme: &'static str,
    pub path: String,
    pub method: String,
    pub headers: BTreeMap<String, Vec<String>>,
    pub body: String,
    pub skips_verification: bool,
}

#[derive(Clone, Copy)]
pub struct Restart {
    pub limit: u32,
    pub grace: Duration,
    pub ignore_warnings: bool,
}

pub fn read(block: &mut Fields, around: &Surroundings) -> Service {
    block.unsupported("connect", "remove it, and reach services by their addresses");
    block.unsupported("kind", "remove it");
    block.ignore("identity", "the agent registers with its own token");
    block.choice("cluster", &["default"]);
    let on_update = on_update(block, Status::Passing);
    let (tags, meta) = (
        [block.list("tags"), block.list("canary_tags")],
        [block.map("meta"), block.map("canary_meta")],
    );
    let own = |is_empty: bool| usize::from(around.is_canary && !is_empty);

    let name = block.text("name");
    let is_plain = |name: &str| {
        name.len() <= MAX_NAME_BYTES
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if let Some(name) = name.as_ref().filter(|name| !has_reference(name) && !is_plain(name)) {
        block.refuse(
            "name",
            format_args!("the name {name:?} is not supported; use letters, digits and `-`"),
        );
    }
    let task = task(block, around, around.task.clone());
    let endpoint = endpoint(block, around, None);
    let endpoint = Endpoint { address: block.text("address"), ..endpoint };
    let restart = check_restart(
        block,
        Restart { limit: 0, grace: Duration::from_secs(1), ignore_warnings: false },
    );
    let mut number = 0;
    let checks = block.each("check", |block| {
        number += 1;
        check(block, around, (&endpoint, &task, restart, on_update), number)
    });
    Service {
        name,
        provider: block.choice("provider", &["consul", "nomad"]).unwrap_or("consul"),
        endpoint,
        task,
        tags: tags[own(tags[1].is_empty())].clone(),
        meta: meta[own(meta[1].is_empty())].clone(),
        tagged_addresses: block.map("tagged_addresses"),
        enable_tag_override: block.flag("enable_tag_override").unwrap_or(false),
        weights: block
            .one("weights", |block| ["passing", "warning"].map(|it| block.number(it).unwrap_or(1))),
        checks,
    }
}

fn on_update(block: &mut Fields, inherited: Status) -> Status {
    match block.choice("on_update", &ON_UPDATE) {
        Some("ignore") => Status::Critical,
        Some("ignore_warnings") => Status::Warning,
        Some(_) => Status::Passing,
        None => inherited,
    }
}

fn task(block: &mut Fields, around: &Surroundings, inherited: Option<String>) -> Option<String> {
    let task = block.text("task");
    if let Some(name) = task.as_ref().filter(|name| !around.tasks.contains(name)) {
        block.refuse(
            "task",
            format_args!(
                "the task {name:?}, which the group lacks, is not supported; use one of: {}",
                around.tasks.join(", ")
            ),
        );
    }
    task.or(inherited)
}

/// `service` is set for a check.
fn endpoint(block: &mut Fields, around: &Surroundings, service: Option<&Endpoint>) -> Endpoint {
    let own = block.text("port");
    let is_number = |port: &String| !around.ports.contains(port) && port.parse::<u16>().is_ok();
    if let Some(label) =
        own.as_ref().filter(|it| !around.ports.contains(it) && !is_number(it) && !has_reference(it))
    {
        block.refuse("port", format_args!("the port {label:?}, which the group lacks, is not supported; add it to the group's `network` block"));
    }
    let port = own.or_else(|| service?.port.clone());
    let mode = block.choice("address_mode", &ADDRESS_MODES);
    let is_inside = match mode {
        Some(mode) => !["auto", "host"].contains(&mode),
        // A number that is meant for the task's network is not published on the host.
        None => service.is_some_and(|it| it.is_inside) && port.as_ref().is_some_and(is_number),
    };
    Endpoint {
        address: service.and_then(|it| it.address.clone()).filter(|_| !is_inside),
        port,
        is_inside,
        is_ipv6: mode == Some("alloc_ipv6"),
    }
}

fn check_restart(parent: &mut Fields, inherited: Restart) -> Restart {
    let read = |block: &mut Fields| Restart {
        limit: block.number("limit").unwrap_or(inherited.limit),
        grace: block.duration("grace").unwrap_or(inherited.grace),
        ignore_warnings: block.flag("ignore_warnings").unwrap_or(inherited.ignore_warnings),
    };
    parent.one("check_restart", read).unwrap_or(inherited)
}

fn check(
    block: &mut Fields,
    around: &Surroundings,
    (service, task_of_service, restart, tolerated): (&Endpoint, &Option<String>, Restart, Status),
    number: usize,
) -> Check {
    block.ignore("expose", "there is no Connect proxy, so the check reaches the task itself");
    block.unsupported("grpc_use_tls", "use a TCP or an HTTP check");
    block.take("grpc_service");
    block.take("advertise");
    let tolerated = on_update(block, tolerated);
    let kind = block.choice("type", &["http", "tcp", "script"]);
    let (endpoint, task) =
        (endpoint(block, around, Some(service)), task(block, around, task_of_service.clone()));
    let (http, command, args) = (http(block), block.text("command"), block.list("args"));
    match kind {
        None => block.missing("type", "add \"http\", \"tcp\" or \"script\""),
        Some("script") if command.is_none() => block.missing("command", "add the program to run"),
        Some("script") if task.is_none() => block.missing("task", "name the task to run it in"),
        Some("http" | "tcp") if endpoint.port.is_none() => block
            .refuse("port", "a check without a port is not supported; give it or its service one"),
        _ => {}
    }
    let [interval, timeout] = ["interval", "timeout"].map(|name| match block.duration(name) {
        Some(time) if time >= MIN_INTERVAL => time,
        found => {
            match found {
                Some(_) => {
                    block.refuse(name, format_args!("`{name}` is too short; use \"100ms\" or more"))
                }
                None => block.missing(name, "add one, such as \"5s\""),
            }
            MIN_INTERVAL
        }
    });
    Check {
        name: block
            .text("name")
            .unwrap_or_else(|| format!("{}-{number}", kind.unwrap_or_default())),
        probe: match kind {
            Some("http") => Probe::Http(http),
            Some("script") => Probe::Script(command.into_iter().chain(args).collect()),
            _ => Probe::Tcp,
        },
        endpoint,
        task,
        interval,
        timeout,
        initial_status: match block.choice("initial_status", &["passing", "warning", "critical"]) {
            Some("passing") => Status::Passing,
            Some("warning") => Status::Warning,
            _ => Status::Critical,
        },
        success_before_passing: block.number("success_before_passing").unwrap_or(0),
        failures_before_warning: block.number("failures_before_warning").unwrap_or(0),
        failures_before_critical: block.number("failures_before_critical").unwrap_or(0),
        notes: block.text("notes"),
        tolerated,
        restart: Some(check_restart(block, restart)).filter(|it| it.limit > 0),
    }
}

fn http(block: &mut Fields) -> Http {
    let skips_verification = block.flag("tls_skip_verify").unwrap_or(false);
    match skips_verification {
        true => block.ignore("tls_server_name", "the certificate is not checked"),
        false => block.unsupported(
            "tls_server_name",
            "use it as the service's `address`, or set `tls_skip_verify`",
        ),
    }
    let path = block.text("path").unwrap_or_default();
    Http {
        scheme: block.choice("protocol", &["http", "https"]).unwrap_or("http"),
        path: format!("/{}", path.strip_prefix('/').unwrap_or(&path)).replace(' ', "%20"),
        method: block.text("method").unwrap_or_else(|| "GET".into()).to_uppercase(),
        headers: block.lists("header"),
        body: block.text("body").unwrap_or_default(),
        skips_verification,
    }
}
