//! A group's `network` block, and the older one in a task's `resources`.

use piton_spec::attachment::Attachment;
use piton_spec::id::TaskName;
use piton_spec::job::{Group, Port};
use piton_spec::network::{self, Dns, NetworkMode, TaskPort};

use super::block::Block;
use super::convert::Strings;
use crate::error::{Problem, Result, object, one_of, quoted, refuse, suggest};

/// A group's network, as its blocks are read.
#[derive(Default)]
pub struct Network {
    settings: network::Network,
    ports: Vec<Port>,
    /// The places of settings that count only off the host's network, with their names.
    off_host: Vec<(usize, &'static str)>,
}

impl Network {
    pub fn read(&mut self, block: &mut Block) -> Result<()> {
        let word: String = block.or_default("mode")?;
        let mode = word.parse().map_err(|()| {
            let fix = one_of(&word, &["host", "bridge", "none", "cni/NAME"]);
            Problem::unsupported(
                block.place("mode"),
                format!("the network mode {}", quoted(&word)),
                fix,
            )
        });
        self.settings = network::Network {
            mode: block.or_report(mode).unwrap_or(NetworkMode::Bridge),
            hostname: block.get("hostname")?.filter(|name: &String| !name.is_empty()),
            dns: block
                .one("dns", |block| dns(block, ["servers", "searches", "options"]))?
                .unwrap_or_default(),
            cni_args: block.one("cni", |block| block.map("args"))?.unwrap_or_default(),
        };
        for name in ["hostname", "cni"] {
            if self.settings.mode == NetworkMode::Host && block.had(name) {
                block.warn(
                    block.place(name),
                    format!("`{name}` is ignored"),
                    "the group is in the host's network",
                );
            }
        }
        self.read_ports(block, None)
    }

    pub fn of_task<'a>(&'a mut self, task: &TaskName) -> TaskPorts<'a> {
        TaskPorts { network: self, task: task.clone() }
    }

    pub fn finish(self, group: &mut Group, block: &Block) {
        group.network = self.settings;
        group.ports = self.ports;
        if group.network.dns != Dns::default()
            && group.tasks.iter().any(|task| !task.driver.is_isolated())
        {
            block.warn(
                block.place("network"),
                "`dns` is ignored for raw_exec tasks",
                "they have the host's files",
            );
        }
        if group.tasks.iter().all(|task| group.attachment(task) == Attachment::Host) {
            for (at, name) in self.off_host {
                let why =
                    "every task is in the host's network, so NOMAD_PORT_* holds the host's port";
                block.warn(at, format!("`{name}` is ignored"), why);
            }
        }
    }

    fn read_ports(&mut self, block: &mut Block, task: Option<&TaskName>) -> Result<()> {
        block.ignore(&["mbits"], "bandwidth is not reserved");
        block.labelled("port", |label: String, block| {
            if label.is_empty() || label.contains(|c: char| c == '=' || c.is_control()) {
                refuse!(
                    block.at,
                    "this label cannot be part of a variable's name",
                    "use a plain word"
                );
            }
            let mut port = self.port(label, block)?;
            if let Some(task) = task {
                port.of_task = Some(TaskPort { task: task.clone(), label: port.label.clone() });
                while self.ports.iter().any(|other| other.label == port.label) {
                    port.label = format!("{task}_{}", port.label);
                }
            }
            self.ports.push(port);
            Ok(())
        })?;
        Ok(())
    }

    fn port(&mut self, label: String, block: &mut Block) -> Result<Port> {
        let fixed = block.number("static", 0..=u16::MAX)?.filter(|port| *port != 0);
        // Nomad takes -1 and 0 to mean the host's port.
        let to = block.number("to", -1..=i32::from(u16::MAX))?.and_then(|to| to.try_into().ok());
        let port = Port {
            label,
            fixed,
            ignore_collision: block.or_default::<bool>("ignore_collision")? && fixed.is_some(),
            to: to.filter(|to| *to != 0 && Some(*to) != fixed),
            host_network: block
                .get("host_network")?
                .filter(|name: &String| !["", "default"].contains(&name.as_str())),
            of_task: None,
        };
        self.off_host.extend(port.to.map(|_| (block.place("to"), "to")));
        let is_twice =
            self.ports.iter().any(|it| it.fixed == fixed && it.host_network == port.host_network);
        if let Some(number) = fixed.filter(|_| is_twice) {
            object!(
                block,
                block.place("static"),
                "port {number} is reserved twice",
                "give each label its own port"
            );
        }
        Ok(port)
    }
}

/// A group's ports, as one of its tasks names them.
pub struct TaskPorts<'a> {
    network: &'a mut Network,
    task: TaskName,
}

impl TaskPorts<'_> {
    /// Reads the `network` block of the task's `resources`.
    pub fn read(&mut self, block: &mut Block) -> Result<()> {
        block.ignore(&["mode"], "as in Nomad, only the group's `network` block sets it");
        block.unsupported(&["dns", "hostname", "cni"], "move it to the group's `network` block")?;
        self.network.read_ports(block, Some(&self.task))
    }

    /// Reads a container's `ports` and `port_map`, and returns the labels that it publishes.
    pub fn published(&mut self, block: &mut Block) -> Result<Vec<String>> {
        let own = self.network.ports.iter().filter(|port| port.label_in(&self.task).is_some());
        let mut labels: Vec<_> = own.map(|port| port.label.clone()).collect();
        for label in block.or_default::<Vec<String>>("ports")? {
            labels.extend(self.find(&label, block, "ports").map(|port| port.label.clone()));
        }
        for (label, inside) in block.map::<i64>("port_map")? {
            let at = block.place("port_map");
            let Some(inside) = u16::try_from(inside).ok().filter(|port| *port != 0) else {
                refuse!(at, "a port of `port_map` is out of range", "use 1 to 65535");
            };
            if let Some(port) = self.find(&label, block, "port_map") {
                port.to = Some(inside).filter(|_| port.fixed != Some(inside));
                labels.push(port.label.clone());
                let mapping = port.to.map(|_| (at, "port_map"));
                self.network.off_host.extend(mapping);
            }
        }
        labels.sort();
        labels.dedup();
        Ok(labels)
    }

    fn find(&mut self, label: &str, block: &Block, setting: &str) -> Option<&mut Port> {
        let ports = &mut self.network.ports;
        let own = ports.iter().position(|port| port.label_in(&self.task) == Some(label));
        let found = own.or_else(|| ports.iter().position(|port| port.label == label));
        if found.is_none() && !block.tally.may_hold("port", label, &["network", "resources"]) {
            let known = ports.iter().map(|port| port.label.as_str());
            let fix = suggest(label, known, "add it to the group's `network` block");
            let what = format!("publishing the port {}, which the group lacks,", quoted(label));
            block.tally.report(Problem::unsupported(block.place(setting), what, fix));
        }
        ports.get_mut(found?)
    }
}

/// `names` are those of the servers, the search domains and the options.
pub fn dns(block: &mut Block, names: [&'static str; 3]) -> Result<Dns> {
    let [servers, searches, options] =
        names.map(|name| block.or_default(name).map(|Strings(it)| it));
    Ok(Dns { servers: servers?, searches: searches?, options: options? })
}
