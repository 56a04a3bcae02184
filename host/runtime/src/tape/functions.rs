//! The functions that are recorded, and that a test case can stub.

use piton_parser::cases::StubSyntax;

use self::Private::{Fields, Whole};

pub struct Function {
    name: &'static str,
    /// The arguments that tell one use from another. Only these are recorded.
    pub keys: &'static [&'static str],
    /// The others, which a case can match too.
    details: &'static [&'static str],
    pub kind: Kind,
    pub private: Private,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It only reads. Where no stub matches, the case's own allocation answers.
    Fact,
    /// It changes a volume. Where no stub matches, a stand-in does.
    Step,
    /// It reaches outside. Once it has a stub, each use must match one.
    Effect,
}

/// The part of an answer that may hold a secret which nobody has marked.
#[derive(Clone, Copy)]
pub enum Private {
    Fields(&'static [&'static str]),
    Whole,
}

type Names = &'static [&'static str];

const fn fact(name: &'static str, keys: Names) -> Function {
    Function { name, keys, details: &[], kind: Kind::Fact, private: Fields(&[]) }
}

const fn step(name: &'static str) -> Function {
    Function { kind: Kind::Step, ..fact(name, LABEL) }
}

const fn effect(name: &'static str, keys: Names, details: Names) -> Function {
    Function { kind: Kind::Effect, details, ..fact(name, keys) }
}

const LABEL: Names = &["label"];
const OUTPUT: Private = Fields(&["stdout", "stderr"]);

/// Stands for each function of an embedder's, whose arguments only the hook's own type names.
const FOREIGN: Function = effect("", &[], &[]).hiding(Whole);

const ALL: &[Function] = &[
    effect("http", &["method", "url"], &["headers", "body"]).hiding(Fields(&["headers", "body"])),
    effect("connections.probe", &["host", "port"], &[]),
    fact("connections.host-addresses", &[]),
    effect("task-exec.run", &["task"], &["argv"]).hiding(OUTPUT),
    effect("task-control.signal", &["name"], &[]),
    effect("task-control.restart", &["task"], &["reason", "failure"]),
    effect("programs.run", &["name"], &["values", "stdin"]).hiding(OUTPUT),
    effect("questions.ask", &["hook"], &["text"]).hiding(Whole),
    effect("ownership.set-owner", &["path"], &["uid", "gid", "recursive"]),
    effect("ownership.set-mode", &["path"], &["mode"]),
    fact("ownership.get", &["path"]),
    fact("ownership.task-user", &[]),
    step("csi.claim"),
    step("csi.attach"),
    step("csi.stage"),
    step("csi.publish"),
    step("csi.expand"),
    Function { details: &["step"], ..step("csi.advance") },
    step("csi.unpublish"),
    step("csi.unstage"),
    step("csi.detach"),
    step("csi.free"),
    fact("csi.lock", LABEL),
    fact("csi.claimed", &[]),
    fact("csi.step", LABEL),
    fact("csi.other-users", LABEL),
    fact("csi.attachment", LABEL),
    fact("csi.staging", LABEL),
    fact("csi.publication", LABEL),
    fact("csi.needs-attach", LABEL),
    fact("csi.needs-stage", LABEL),
    fact("csi.owes-expansion", LABEL),
    effect("plugins.probe", &[], &[]),
    effect("plugins.read-identity", &[], &[]),
    effect("plugins.read-controller", &[], &[]),
    effect("plugins.read-node", &[], &[]),
    effect("plugins.register", &[], &[]),
    effect("plugins.set-healthy", &[], &[]),
    effect("plugins.set-unhealthy", &[], &["reason"]),
    effect("plugins.deregister", &[], &[]),
    fact("plugins.registered", &[]),
    fact("plugins.check-unneeded", &[]),
    effect("storage.create-snapshot", &["label", "name"], &[]),
    effect("storage.delete-snapshot", &["label", "name"], &[]),
    effect("storage.create-volume", LABEL, &["settings"]),
    effect("storage.delete-volume", LABEL, &[]),
    fact("storage.users", LABEL),
    fact("storage.snapshots", LABEL),
    effect("networks.create", &["name"], &[]),
    effect("networks.delete", &["name"], &[]),
    effect("networks.join", &["name"], &[]),
    effect(
        "networks.run-plugin",
        &["plugin", "command"],
        &["namespace", "device", "args", "stdin"],
    )
    .hiding(OUTPUT),
    fact("networks.exists", &["name"]),
    fact("networks.may-administer", &[]),
    fact("networks.check-plugin", &["plugin"]),
    fact("networks.has-program", &["name"]),
    fact("networks.configuration", &["network"]).hiding(Whole),
    fact("networks.is-port-free", &["port"]),
    fact("networks.resolver", &[]),
    fact("networks.hosts", &[]),
    fact("call.secret", &["name"]).hiding(Whole),
    fact("call.attempt", &[]),
    fact("call.state", &[]),
    fact("call.memo", &["name"]).hiding(Whole),
    fact("debts.owed", &["name"]),
    fact("hook-resources.commit", &[]),
    fact("hook-resources.holder", &["key"]),
    fact("task-env.read", &[]),
    fact("task-mounts.volume", LABEL),
    fact("documents.allocation", &[]),
    fact("documents.usage", &[]),
    fact("documents.node", &[]),
    fact("documents.launch", &[]),
    fact("allocation.id", &[]),
    fact("allocation.stopping", &[]),
    fact("allocation.replaced", &[]),
    fact("allocation.failure", &[]),
    fact("allocation.expand", &["text"]),
    fact("task.env", &["task"]),
    fact("task.expand", &["task", "text"]),
    fact("task.uptime-ms", &["task"]),
    fact("task.failure", &["task"]),
    fact("node.id", &[]),
    fact("node.name", &[]),
];

impl Function {
    const fn hiding(self, private: Private) -> Self {
        Self { private, ..self }
    }

    pub fn named(name: &str) -> &'static Self {
        let found = ALL.iter().find(|function| function.name == name);
        debug_assert!(found.is_some() || name.contains(':'), "{name} is not listed");
        found.unwrap_or(&FOREIGN)
    }
}

/// For the parser of test cases.
pub fn stub_syntax() -> Vec<StubSyntax> {
    let syntax = |it: &Function| StubSyntax {
        function: it.name,
        arguments: [it.keys, it.details].concat(),
        is_effect: it.kind != Kind::Fact,
    };
    ALL.iter().map(syntax).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_function() {
        let page = include_str!("../../../../docs/hook-testing.md");
        for Function { name, .. } in ALL {
            let (interface, function) = name.split_once('.').unwrap_or((name, name));
            let mut rows = page.lines().filter(|row| row.starts_with(&format!("| `{interface}`")));
            assert!(rows.any(|row| row.contains(&format!("`{function}`"))), "{name}");
        }
    }
}
