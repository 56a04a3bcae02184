//! Making, building, testing and publishing hooks, in folders outside the checkout.

mod captures;
mod cases;
mod languages;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use piton_testing::registry::TestRegistry;
use serde_json::Value;

use crate::harness::{Agent, Machine, Ran, in_checkout, skip};

pub const PYTHON: &[&str] = &["componentize-py"];

/// The folder of each starter.
const NAME: &str = "-my $(hook) \"é\"";

/// The binary under test and the tools of `scripts/setup-hook-toolchains` come first.
fn path() -> std::ffi::OsString {
    let binary = Path::new(env!("CARGO_BIN_EXE_piton")).parent().unwrap().to_owned();
    let tools = ["bin", "python/bin", "node/node_modules/.bin", "go/bin"];
    let tools = tools.map(|dir| in_checkout("target/tools").join(dir));
    let inherited = std::env::var_os("PATH").unwrap();
    let dirs = [binary].into_iter().chain(tools).chain(std::env::split_paths(&inherited));
    std::env::join_paths(dirs).unwrap()
}

pub fn has_tools(tools: &[&str]) -> bool {
    let is_there = |tool| std::env::split_paths(&path()).any(|dir| dir.join(tool).is_file());
    let missing = tools.iter().find(|tool| !is_there(**tool));
    missing.inspect(|it| skip(&format!("no {it}; run scripts/setup-hook-toolchains"))).is_none()
}

/// Everyone is root on a machine, and componentize-js keeps a cache in root's home.
fn with_a_home() -> Machine {
    let machine = Machine::new();
    machine.sh("test -w ~root || mount -t tmpfs none ~root");
    machine
}

fn with_tools(mut command: Command) -> Command {
    command.env("PATH", path()).env("GOENV", in_checkout("target/tools/go.env"));
    command.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("hook-target"));
    command
}

pub fn hook(machine: &Machine, args: &[&str]) -> Ran {
    Ran::of(with_tools(machine.piton(&["hook"])).args(args))
}

/// Gives a new project the interpreter of a starter that is built once in each run. No two builds of
/// one are alike, and each takes a minute to make and compile.
fn lend_interpreter(machine: &Machine, project: &str, language: &str) {
    static OF_PYTHON: OnceLock<PathBuf> = OnceLock::new();
    static OF_JS: OnceLock<PathBuf> = OnceLock::new();
    let kept = if language == "python" { &OF_PYTHON } else { &OF_JS }.get_or_init(|| {
        let lender = with_a_home();
        hook(&lender, &["new", "--lang", language, "--", NAME]).ok();
        hook(&lender, &["build", "--", NAME]).ok();
        hook(&lender, &["test", "--", NAME]).ok();
        let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("kept-{language}"));
        copy(&lender.path(NAME).join("generated/kept"), &kept);
        kept
    });
    copy(kept, &machine.path(project).join("generated/kept"));
}

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    Ran::of(Command::new("cp").arg("-rT").args([from, to])).ok();
}

fn hook_json(machine: &Machine, args: &[&str]) -> Value {
    serde_json::from_str(&hook(machine, &[args, &["--json"]].concat()).ok()).unwrap()
}

#[test]
fn new_overwrites_nothing_and_build_names_what_to_install() {
    let machine = Machine::new();
    machine.write("taken/hook.py", "mine");
    hook(&machine, &["new", "taken", "--lang", "python"]).fails_with(&["exists already"]);
    assert_eq!(machine.read("taken/hook.py"), "mine");
    hook(&machine, &["build"]).fails_with(&["not a hook's folder"]);
    let installs = [
        ("rust", "rustup"),
        ("python", "pip install"),
        ("js", "npm install"),
        ("ts", "npm install"),
        ("go", "go.dev"),
        ("c", "apt install"),
    ];
    for (language, install) in installs {
        hook(&machine, &["new", language, "--lang", language]).ok();
        let mut build = machine.command("env");
        build.args(["PATH=/nowhere", env!("CARGO_BIN_EXE_piton"), "hook", "build", language]);
        Ran::of(&mut build).fails_with(&["is not installed", install]);
    }
}

#[test]
fn a_pushed_hook_loads_from_the_source_that_push_prints() {
    let Some(registry) = TestRegistry::start() else { return };
    let (machine, to) = (Machine::new(), format!("{}/hooks/policy:1", registry.address));
    machine.write("text.wasm", "text");
    hook(&machine, &["push", "text.wasm", &to]).fails_with(&["not a hook"]);
    let source = hook(&machine, &["push", "builtin:policy", &to]).ok();
    let digest = hook_json(&machine, &["inspect", "builtin:policy"])["Digest"].clone();
    let inspected = hook_json(&machine, &["inspect", &format!("oci://{to}")]);
    assert_eq!(
        (&inspected["Digest"], inspected["Source"].as_str()),
        (&digest, Some(source.trim()))
    );
    assert!(hook(&machine, &["inspect", source.trim()]).ok().contains("admit"));
    hook(&machine, &["inspect", &format!("oci://{to}0")]).fails_with(&["tag 10"]);
    let agent = Agent::start_on(machine, &format!("hook \"a\" {{ source = {:?} }}", source.trim()));
    let hooks = agent.json(&["hook", "list"]);
    let listed = hooks.as_array().unwrap().iter().find(|it| it["Name"] == "a").unwrap();
    assert_eq!(listed["Digest"], digest);
}
