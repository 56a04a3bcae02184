//! Making, building, testing and publishing hooks, in folders outside the checkout.

use std::path::Path;
use std::process::Command;

use piton_testing::registry::TestRegistry;
use serde_json::{Value, json};

use crate::harness::{Agent, Job, Machine, Ran, in_checkout, skip};

pub const PYTHON: &[&str] = &["componentize-py"];
const JS: &[&str] = &["componentize-js"];
const C: &[&str] = &["clang", "wit-bindgen"];

/// The binary under test and the tools of `scripts/setup-hook-toolchains` come first.
fn path() -> std::ffi::OsString {
    let binary = Path::new(env!("CARGO_BIN_EXE_piton")).parent().unwrap().to_owned();
    let tools = ["bin", "python/bin", "node/node_modules/.bin"];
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

pub fn hook(machine: &Machine, args: &[&str]) -> Ran {
    Ran::of(machine.piton(&["hook"]).args(args).env("PATH", path()))
}

fn hook_json(machine: &Machine, args: &[&str]) -> Value {
    serde_json::from_str(&hook(machine, &[args, &["--json"]].concat()).ok()).unwrap()
}

/// Writes `tests.hcl`, with these cases of the frozen guest that reports each point.
fn with_cases(cases: &str) -> Machine {
    let (machine, source) = (Machine::new(), in_checkout("tests/fixtures/frozen/everything.wasm"));
    machine.write("tests.hcl", format!("hook \"all\" {{\nsource = {source:?}\n}}\n{cases}"));
    machine
}

fn a_new_hook_passes_its_cases(language: &str, interpreter: Value) {
    let (machine, name) = (with_a_home(), "-my $(hook) \"é\"");
    hook(&machine, &["new", "--lang", language, "--", name]).ok();
    hook(&machine, &["test", "--", name]).fails_with(&["piton hook build"]);
    hook(&machine, &["build", "--", name]).ok();
    assert!(hook(&machine, &["test", "--", name]).ok().ends_with("2 passed, 0 failed\n"));
    let inspection = hook_json(&machine, &["inspect", &format!("./{name}")]);
    assert_eq!(inspection["Points"], json!(["prestart"]));
    assert_eq!(inspection["Grants"][0]["Setting"], "env = true");
    assert_eq!(inspection["Interpreter"], interpreter);

    machine.sh("find . -name hook.wasm -exec touch -d 2001-01-01 {} +");
    hook(&machine, &["test", "--", name]).fails_with(&["is newer than the component"]);
}

#[test]
fn a_new_python_hook_passes_its_cases() {
    if has_tools(PYTHON) {
        a_new_hook_passes_its_cases("python", json!("Python"));
    }
}

#[test]
fn a_new_javascript_hook_passes_its_cases() {
    if has_tools(JS) {
        a_new_hook_passes_its_cases("js", json!("JavaScript"));
    }
}

#[test]
fn a_new_c_hook_passes_its_cases() {
    if has_tools(C) {
        a_new_hook_passes_its_cases("c", Value::Null);
    }
}

/// It makes, builds and tests a new Rust hook.
#[test]
fn the_tutorial_prints_what_it_shows() {
    let target = ["--print", "target-libdir", "--target", "wasm32-wasip2"];
    if !Path::new(Ran::of(Command::new("rustc").args(target)).ok().trim()).is_dir() {
        return skip("no wasm32-wasip2 target; run scripts/setup-hook-toolchains");
    }
    let page = std::fs::read_to_string(in_checkout("docs/hook-tutorial.md")).unwrap();
    let blocks = |kind: &str| -> String {
        page.split("```").skip(1).step_by(2).filter_map(|it| it.strip_prefix(kind)).collect()
    };
    let machine = Machine::new();
    let mut shell = machine.command("sh");
    shell.args(["-ec", &blocks("sh\n")]).env("PATH", path());
    shell.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("hook-target"));
    let (printed, shown) = (Ran::of(&mut shell).ok(), blocks("text\n"));
    assert!(shown.lines().count() > 5);
    let mut lines = printed.lines();
    for line in shown.lines() {
        assert!(lines.any(|it| it == line), "{line:?} is missing from:\n{printed}");
    }
    assert_eq!(machine.read("region/src/lib.rs"), blocks("rust\n"));
}

#[test]
fn a_javascript_hook_reads_what_python_and_c_hooks_wrote() {
    if !has_tools(&[PYTHON, JS, C].concat()) {
        return;
    }
    let machine = with_a_home();
    Ran::of(machine.command("cp").arg("-rT").arg(in_checkout("examples/hooks")).arg(".")).ok();
    for example in ["shards", "crash-count", "resource-env"] {
        hook(&machine, &["build", example]).ok();
        hook(&machine, &["test", example]).ok();
    }
    let config = machine.read("agent.hcl");
    let agent = Agent::start_on(machine, &config);
    let script = "echo $SHARDS $CRASH_COUNT $LAST_EXIT_CODE; test $CRASH_COUNT = 1 || exit 7";
    let job = Job::batch("index", script).in_group("restart {\nattempts = 1\ndelay = \"1ms\"\n}");
    agent.submit(&job.clone().in_group("meta { shards = 3 }").hcl());
    let alloc = agent.wait_for_alloc("index", "complete");
    assert_eq!(agent.logs(&alloc), "0,1,2 0 none\n0,1,2 1 7\n");

    let refused = job.in_group("meta { shards = \"many\" }").hcl();
    agent.with_file(&["job", "run", "--detach"], &refused).fails_with(&["must be a number"]);
}

#[test]
fn guests_compiled_for_version_1_0_0_still_load_and_run() {
    let frozen = in_checkout("tests/fixtures/frozen");
    let printed = hook(&Machine::new(), &["test", frozen.to_str().unwrap()]).ok();
    assert!(printed.ends_with("3 passed, 0 failed\n"), "{printed}");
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
fn every_expectation_can_fail_and_shows_expected_and_actual() {
    let machine = with_cases(
        r#"case "wrong" {
          resources = { "all/key" = "text" }
          call "admit" {}
          call "prestart" {
            outcome     = "retry"
            error       = "why"
            events      = []
            tick        = true
            env         = { A = "1" }
            mounts      = { "/a" = "/b" }
            credentials = { key = "value" }
            resources   = { "all/key" = null }
            files       = { "/local/a" = "" }
          }
        }
        case "unselected" {
          hook "all" {
            select { job = "other" }
          }
          call "prestart" {}
        }
        case "right" {
          call "stop" {}
        }"#,
    );
    let ran = hook(&machine, &["test"]).fails_with(&[]);
    assert_eq!(ran.stdout.matches("call 2 (prestart)").count(), 9, "{ran:#?}");
    let env = "call 2 (prestart), env:\n    expected  {\"A\":\"1\"}\n    actual    {}\n";
    assert!(ran.stdout.contains(env) && ran.stdout.contains("\"skipped\""), "{ran:#?}");
    assert!(ran.stdout.ends_with("ok  right\n1 passed, 2 failed\n"), "{ran:#?}");

    let timed = hook_json(&machine, &["test", "--case", "right", "--bench", "3"]);
    assert!(timed[0]["MedianNanos"].as_u64() > Some(0), "{timed}");
    let log = hook(&machine, &["test", "--case", "right", "--verbose"]).stderr;
    assert!(log.contains("hook call"), "{log}");
    hook(&machine, &["test", "--case", "absent"]).fails_with(&["no case"]);
}

#[test]
fn a_file_of_cases_that_would_check_less_than_it_says_is_refused() {
    let case = |body: &str| format!("case \"a\" {{\n{body}\n}}\n");
    for (cases, why) in [
        (String::new(), "has no `case`"),
        (case(""), "has no `call`"),
        (case("call \"pre-start\" {}"), "did you mean \"prestart\""),
        (case("call \"stop\" { evnts = [] }"), "did you mean \"events\""),
        (case("call \"stop\" { task = \"other\" }"), "no such task"),
        (case("call \"stop\" { files = { \"/etc/a\" = null } }"), "cannot reach"),
        (case("files = { \"/local/../a\" = \"\" }\ncall \"stop\" {}"), "/local/../a"),
    ] {
        hook(&with_cases(&cases), &["test"]).fails_with(&[why]);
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
    let agent = Agent::start_on(machine, &format!("hook \"a\" {{ source = {:?} }}", source.trim()));
    let hooks = agent.json(&["hook", "list"]);
    let listed = hooks.as_array().unwrap().iter().find(|it| it["Name"] == "a").unwrap();
    assert_eq!(listed["Digest"], digest);
}
