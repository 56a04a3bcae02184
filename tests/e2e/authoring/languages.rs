//! Hooks in each language, from `piton hook new` to an agent.

use std::path::Path;
use std::process::Command;

use piton_testing::http::Message;
use serde_json::{Value, json};

use super::{NAME, PYTHON, has_tools, hook, hook_json, lend_interpreter, with_a_home, with_tools};
use crate::harness::{Agent, Job, Machine, Ran, in_checkout, server, skip, wait_until};

const JS: &[&str] = &["componentize-js", "esbuild", "npm"];
const GO: &[&str] = &["go", "wit-bindgen", "wasm-tools"];
const C: &[&str] = &["clang", "wit-bindgen"];

fn has_rust() -> bool {
    let target = ["--print", "target-libdir", "--target", "wasm32-wasip2"];
    let is_there = Path::new(Ran::of(Command::new("rustc").args(target)).ok().trim()).is_dir();
    if !is_there {
        skip("no wasm32-wasip2 target; run scripts/setup-hook-toolchains");
    }
    is_there
}

fn read(path: &str) -> String {
    std::fs::read_to_string(in_checkout(path)).unwrap()
}

fn build(machine: &Machine, file: &str, text: &str) -> Ran {
    machine.write(&format!("{NAME}/{file}"), text);
    hook(machine, &["build", "--", NAME])
}

fn starter(language: &str, interpreter: Value) -> Machine {
    let machine = with_a_home();
    hook(&machine, &["new", "--lang", language, "--", NAME]).ok();
    hook(&machine, &["test", "--", NAME]).fails_with(&["piton hook build"]);
    if !interpreter.is_null() {
        lend_interpreter(&machine, NAME, language);
    }
    hook(&machine, &["build", "--", NAME]).ok();
    assert!(hook(&machine, &["test", "--", NAME]).ok().ends_with("2 passed, 0 failed\n"));
    let inspection = hook_json(&machine, &["inspect", &format!("./{NAME}")]);
    assert_eq!(inspection["Points"], json!(["prestart"]));
    assert!(
        inspection["Grants"].as_array().unwrap().iter().any(|it| it["Setting"] == "env = true")
    );
    assert_eq!(inspection["Interpreter"], interpreter);
    machine.sh("touch -d 2001-01-01 ./*/hook.wasm");
    hook(&machine, &["test", "--", NAME]).fails_with(&["is newer than the component"]);
    machine
}

/// Checks that `hook test`, an allocation's status and the log each show all these words.
fn assert_fails_with(machine: Machine, config: &str, words: &[&str]) -> Agent {
    let block = format!(
        "hook \"tour\" {{\nsource = {:?}\nconfig = {config}\n}}\n",
        format!("{NAME}/hook.wasm")
    );
    machine.write("failing.hcl", format!("{block}case \"a\" {{\ncall \"prestart\" {{}}\n}}"));
    let tested = hook(&machine, &["test", "failing.hcl"]).fails_with(&[]).stdout;
    let agent = Agent::start_on(machine, &block);
    let alloc = agent.run_job(&Job::batch("job", "true").hcl(), "failed");
    let status = agent.cli(&["alloc", "status", alloc.id()]).ok();
    for shown in [tested, status, agent.log()] {
        assert!(words.iter().all(|word| shown.contains(word)), "{words:?} in {shown}");
    }
    agent
}

/// Builds a source, and checks the words that `hook test` shows for its `prestart`. The server
/// `api.test` redirects once, and sets two cookies.
#[track_caller]
fn assert_says(machine: &Machine, file: &str, source: &str, words: &str) {
    build(machine, file, source).ok();
    let case = r#"hook "a" {
      source = "hook.wasm"
      grant {
        env  = true
        http = ["api.test:80"]
      }
    }
    case "a" {
      stub "http" {
        when    = { url = "http://api.test/old" }
        returns = { status = 302, headers = { location = "/new", set-cookie = "a=1, b=2" } }
      }
      stub "http" {
        returns = { status = 200, body = "moved" }
      }
      call "prestart" {}
    }"#;
    machine.write(&format!("{NAME}/tests.hcl"), case);
    let shown = hook(machine, &["test", "--", NAME]).fails_with(&[]).stdout;
    assert!(shown.contains(words), "{words:?} in {shown}");
}

/// Makes the starter the hook of `tests/sdk`, which then passes its cases and shows where it fails.
fn take_the_tour(machine: Machine, file: &str, crash: &str) -> Agent {
    let source = read(&format!("tests/sdk/{file}"));
    let interpreter = machine.path(NAME).join("generated/kept/interpreter.wasm");
    let modified = || interpreter.metadata().ok().map(|it| it.modified().unwrap());
    let before = modified();
    build(&machine, file, &source).ok();
    assert_eq!(modified(), before, "an edit has made a new interpreter");

    let place =
        |mark| format!("{file}:{}", 1 + source.lines().position(|it| it.ends_with(mark)).unwrap());
    let fails = format!(
        "case \"it fails\" {{\nhook \"tour\" {{ config = {{ act = \"fail\" }} }}\n\
         call \"prestart\" {{\noutcome = \"failed\"\nerror = \"on purpose\\nstderr:\\nat {}\"\n}}\n}}\n",
        place(" fails")
    );
    machine.write(&format!("{NAME}/tests.hcl"), read("tests/sdk/tests.hcl") + &fails);
    assert!(hook(&machine, &["test", "--", NAME]).ok().ends_with("7 passed, 0 failed\n"));
    assert_fails_with(machine, "{ act = \"oops\" }", &[&format!("{crash} ({})", place(" crashes"))])
}

#[test]
fn python_has_its_sdk() {
    if !has_tools(PYTHON) {
        return;
    }
    let agent = take_the_tour(starter("python", json!("Python")), "hook.py", "KeyError: 'oops'");
    for (source, why) in [
        ("def prestart(task):\n  pass\n pass", "hook.py:3: "),
        ("def pre_start(task): pass", "name it `prestart`"),
        ("def other(task): pass", "no function for any point"),
        ("import absent\ndef prestart(task): pass", "list its package in requirements.txt"),
    ] {
        build(&agent.machine, "hook.py", source).fails_with(&[why]);
    }
    agent.machine.write(&format!("{NAME}/requirements.txt"), "requests");
    for (body, words) in [
        (
            "piton.task_env.set('N', 5)",
            "TypeError: `value` must be str; this int is not (hook.py:3)",
        ),
        ("raise piton.Failed(b'\\x80'.decode('cp1252') + b'x'.decode('unicode-escape'))", "€x"),
        ("socket.create_connection(('api.test', 80))", "use its SDK's HTTP client"),
        (
            "s = requests.Session(); raise piton.Failed(s.get('http://api.test/old').text + s.cookies['b'])",
            "moved2",
        ),
    ] {
        assert_says(
            &agent.machine,
            "hook.py",
            &format!("import piton, requests, socket\nasync def prestart(task):\n  {body}"),
            words,
        );
    }
}

#[test]
fn typescript_has_its_sdk() {
    if has_tools(JS) {
        let agent = take_the_tour(starter("ts", json!("JavaScript")), "hook.ts", "Error: oops");
        for (body, words) in [
            ("taskEnv.set('A', 5)", "expected a string (hook.ts:3)"),
            (
                "await new Promise(() => setTimeout(() => { throw new Error('late') }, 1))",
                "Error: late (hook.ts:3)",
            ),
            (
                "const it = await fetch('http://api.test/old'); throw new Error(it.url + await it.text())",
                "http://api.test/newmoved",
            ),
        ] {
            let source = format!(
                "import {{ taskEnv }} from 'piton';\nexport async function prestart() {{\n{body}; taskEnv.read();\n}}"
            );
            assert_says(&agent.machine, "hook.ts", &source, words);
        }
    }
}

#[test]
fn go_has_its_sdk() {
    if has_tools(GO) {
        let agent = take_the_tour(starter("go", Value::Null), "hook.go", "panic: oops");
        let source = "package hook\nimport \"piton\"\nfunc Prestart(*piton.Task) error {\ndone := make(chan error)\ngo func() { panic(\"inner\") }()\nreturn <-done\n}";
        assert_says(&agent.machine, "hook.go", source, "hook.go:5)");
    }
}

#[test]
fn javascript_shows_the_line_in_another_file() {
    if !has_tools(JS) {
        return;
    }
    let machine = starter("js", json!("JavaScript"));
    machine.write(
        &format!("{NAME}/lib/deep.js"),
        "export function deep() {\n\n  throw new Error('x');\n}\n",
    );
    machine.write(&format!("{NAME}/node_modules/one/index.js"), "module.exports = () => 1;");
    machine.write(&format!("{NAME}/node_modules/one/package.json"), "{}");
    machine.write(&format!("{NAME}/lib/old.cjs"), "require('one')();");
    let source = "import './lib/old.cjs';\nimport { deep } from './lib/deep.js';\nexport const prestart = () => deep();";
    build(&machine, "hook.js", source).ok();
    assert_fails_with(machine, "{}", &["Error: x (lib/deep.js:3)", "at hook.js:3"]);
}

#[test]
fn c_shows_the_line_of_an_assertion() {
    if !has_tools(C) {
        return;
    }
    let machine = starter("c", Value::Null);
    let source = read("host/author/src/templates/c/hook.c")
        .replace("(void)task;", "assert(task.__handle < 0);");
    let source = format!("#include <assert.h>\n{source}");
    let line = 1 + source.lines().position(|it| it.contains("assert(")).unwrap();
    build(&machine, "hook.c", &source).ok();
    assert_fails_with(
        machine,
        "{}",
        &["it aborted: Assertion failed", "hook.c", &format!(": {line})")],
    );
}

/// Runs a page's `sh` blocks, and checks that they print its `text` blocks. Gives those of a `kind`.
fn follow(machine: &Machine, page: &str, kind: &str) -> String {
    let blocks = |kind: &str| -> String {
        page.split("```").skip(1).step_by(2).filter_map(|it| it.strip_prefix(kind)).collect()
    };
    let printed = Ran::of(with_tools(machine.command("sh")).args(["-ec", &blocks("sh\n")])).ok();
    let (shown, mut lines) = (blocks("text\n"), printed.lines());
    assert!(shown.lines().count() > 2);
    for line in shown.lines() {
        assert!(lines.any(|it| it == line), "{line:?} is missing from:\n{printed}");
    }
    blocks(kind)
}

/// It makes, builds and tests a new Rust hook.
#[test]
fn the_tutorial_prints_what_it_shows() {
    if has_rust() {
        let machine = Machine::new();
        let source = follow(&machine, &read("docs/hook-tutorial.md"), "rust\n");
        assert_eq!(machine.read("region/src/lib.rs"), source);
    }
}

#[test]
fn the_page_on_languages_shows_the_starters_and_builds_zig() {
    let page = read("docs/hook-languages.md");
    for starter in ["python/hook.py", "ts/hook.ts", "go/hook.go"] {
        assert!(page.contains(&read(&format!("host/author/src/templates/{starter}"))), "{starter}");
    }
    if has_tools(&["zig", "wit-bindgen", "wasm-tools"]) {
        let machine = with_a_home();
        machine.write("hook.zig", read("examples/hooks/zig/hook.zig"));
        follow(&machine, &page, "");
    }
}

#[test]
fn rust_starters_that_share_a_target_directory_are_each_their_own() {
    if !has_rust() {
        return;
    }
    let machine = Machine::new();
    for name in ["first", NAME] {
        hook(&machine, &["new", "--", name]).ok();
    }
    let source = "piton_hook::export!(\nprestart = |_| panic!(\"the second\"));";
    machine.write(&format!("{NAME}/src/lib.rs"), source);
    for name in ["first", NAME, "first"] {
        hook(&machine, &["build", "--", name]).ok();
    }
    hook(&machine, &["test", "first"]).ok();
    assert_fails_with(machine, "{}", &["it aborted: the second (src/lib.rs:2)"]);
}

#[test]
fn a_javascript_hook_with_a_world_of_its_own_uses_the_bindings() {
    if !has_tools(JS) {
        return;
    }
    let machine = with_a_home();
    machine.write(&format!("{NAME}/wit/world.wit"), read("host/author/src/templates/world.wit"));
    let source = "import { set } from 'piton:hook/task-env@1.0.0';\nexport const prestart = { run: () => set('A', 'b') };";
    build(&machine, "hook.js", source).ok();
    let inspection = hook_json(&machine, &["inspect", &format!("./{NAME}")]);
    assert_eq!(
        (&inspection["Points"], &inspection["Grants"][0]["Setting"]),
        (&json!(["prestart"]), &json!("env = true"))
    );
}

#[test]
fn six_languages_share_hook_resources_in_one_agent() {
    if !has_tools(&[PYTHON, JS, GO, C].concat()) || !has_rust() {
        return;
    }
    let machine = with_a_home();
    Ran::of(machine.command("cp").arg("-rT").arg(in_checkout("examples/hooks")).arg(".")).ok();
    // Its own crate is part of the checkout's workspace.
    hook(&machine, &["new", "starter"]).ok();
    machine.sh("cp -r starter/Cargo.toml starter/sdk billing && sed -i 's/^serde = .*/&\\nserde_json = \"1\"/' billing/Cargo.toml");
    lend_interpreter(&machine, "resource-env", "js");
    for example in ["catalog", "shards", "flags", "crash-count", "resource-env", "billing"] {
        hook(&machine, &["build", example]).ok();
        hook(&machine, &["test", example]).ok();
    }

    let services = server(|request| {
        let body = match request.target() {
            "/jobs/index" => json!({ "team": "search", "dataset": "pages" }),
            "/datasets/pages" => json!({ "shards": ["b", "a"] }),
            "/teams/search" => json!([{ "name": "fuzzy", "enabled": true }]),
            "/bills" => json!({}),
            _ => return Message::response(404),
        };
        Message::response(200).with_body(body.to_string())
    });
    let config = machine.read("agent.hcl").replace("127.0.0.1:9000", &services.address);
    let agent = Agent::start_on(machine, &config);
    let script =
        "echo $SHARDS $FLAGS $CRASH_COUNT $LAST_EXIT_CODE; test $CRASH_COUNT = 1 || exit 7";
    let job = Job::batch("index", script).in_group("restart {\nattempts = 1\ndelay = \"1ms\"\n}");
    let alloc = agent.run_job(&job.hcl(), "complete");
    assert_eq!(agent.logs(&alloc), "a,b fuzzy 0 none\na,b fuzzy 1 7\n");
    let bills = wait_until(|| services.requests("/bills"), |bills| bills.len() == 2);
    let bill: Value = serde_json::from_slice(&bills[1].body).unwrap();
    assert_eq!(bill["account"]["team"], "search");

    let unlisted = agent.run_job(&Job::batch("unlisted", "true").hcl(), "failed");
    assert!(
        unlisted.has_event(&["does not list the job", "at hook.go:"]),
        "{:#?}",
        unlisted.events()
    );
}
