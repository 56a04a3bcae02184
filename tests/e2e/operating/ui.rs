//! `piton ui`, in a real browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};

use super::browser::Browser;
use super::*;
use crate::harness::{has_program, volume_file};

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

/// Returns its address too. It ends with its machine.
fn start_ui(agent: &Agent, flags: &[&str]) -> (Child, String) {
    let mut ui = agent.client(&[&["ui"], flags].concat()).stdout(Stdio::piped()).spawn().unwrap();
    let mut address = String::new();
    BufReader::new(ui.stdout.take().unwrap()).read_line(&mut address).unwrap();
    (ui, address.trim().into())
}

fn with_browser() -> Option<(Agent, Browser, String)> {
    let agent = Agent::start_on(Machine::with_network().filter(|_| has_program("chromium"))?, "");
    let (browser, (_, address)) = (Browser::start(&agent.machine), start_ui(&agent, &[]));
    Some((agent, browser, address))
}

#[test]
fn it_answers_only_with_its_token_and_under_its_own_name() {
    let agent = Agent::start("");
    let (mut ui, address) = start_ui(&agent, &["--token-file", "token"]);
    let [_, _, host, token, _] = address.split('/').collect::<Vec<_>>()[..] else {
        panic!("{address}")
    };
    assert!(host.starts_with("127.0.0.1:") && token.len() == 32);
    let ask = |method: &str, path: &str, name: &str| {
        let (mut stream, mut reply) = (std::net::TcpStream::connect(host).unwrap(), String::new());
        write!(stream, "{method} {path} HTTP/1.1\r\nHost: {name}\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    };
    let state = format!("/{token}/api/state");
    assert!(ask("GET", &state, host).contains("\"Hooks\""));
    assert!(ask("GET", &format!("/{token}/"), "localhost:1").contains("content-security-policy"));
    for (path, name) in [
        ("/", host),
        ("/api/state", host),
        (&state[..32], host),
        (&state, "evil.test"),
        (&state, "127.0.0.1.evil.test:80"),
    ] {
        assert!(ask("GET", path, name).starts_with("HTTP/1.1 403"), "{path} {name}");
    }
    assert!(ask("POST", &state, host).starts_with("HTTP/1.1 405"));

    assert_eq!(agent.machine.sh("stat -c %a token"), "600\n");
    assert!(start_ui(&agent, &["--token-file", "token"]).1.contains(token));
    assert!(!start_ui(&agent, &[]).1.contains(token));
    agent.machine.signal(&ui, rustix::process::Signal::KILL);
    ui.wait().unwrap();
}

#[test]
fn every_page_shows_its_part_and_markup_stays_text() {
    let Some((mut agent, mut browser, address)) = with_browser() else { return };
    browser.open(&address);
    browser.wait_for(&["What is wrong\n\nNothing.", "No jobs"]);

    agent
        .with_file(&["volume", "create"], &volume_file("data", "local", "single-node-writer", ""))
        .ok();
    let script =
        format!("echo '{MARKUP}'; until test -e /data/go; do sleep 0.1; done; echo later; {IDLE}");
    let db = Job::service("db", &script)
        .in_job(&format!("meta {{\nnote = {MARKUP:?}\npassword = \"hunter2\"\n}}"))
        .in_group(&update(""))
        .volume("data", "single-node-writer");
    deploy(&agent, &db.hcl()).ok();
    let db = holders(&agent, "db").remove(0);
    deploy(&agent, &web(0, 2, "").hcl()).ok();
    agent.submit(&web(1, 2, "canary = 1").hcl());
    let looping = Job::service("worker", "echo 'cannot reach the queue' >&2; exit 1");
    agent.submit(&looping.in_group("restart {\nattempts = 1\ndelay = \"5m\"\n}").hcl());
    agent.submit(&Job::batch("report", "true").volume("archive", "single-node-writer").hcl());
    agent.submit(&Job::batch("backup", "true").in_job("periodic { cron = \"0 3 1 1 *\" }").hcl());
    browser.wait_for(&[
        "exited with code 1, and starts again",
        "job promote web",
        "archive",
        "periodic",
    ]);
    browser.screenshot("overview");

    let failing = holders(&agent, "worker").remove(0);
    let pages = [
        ("jobs", "jobs".into(), &["piton-csi-local", "failing"][..]),
        ("job", "jobs/default/web".into(), &["1/1 canaries", "successful", "1, canary"]),
        ("meta", "jobs/default/db".into(), &[MARKUP, "<redacted>"]),
        ("allocations", "allocations".into(), &["db.group[0]"]),
        (
            "allocation",
            format!("allocations/{}", db.id()),
            &[MARKUP, "NodePublishVolume", "of 300.0 MiB", "Started"],
        ),
        (
            "failing",
            format!("allocations/{}?stream=stderr", failing.id()),
            &["code 1", "cannot reach the queue"],
        ),
        ("volumes", "volumes".into(), &["write, taken", "1/1"]),
        ("hooks", "hooks".into(), &["plugin-supervisor", "csi = true", "No debts"]),
        ("missing", "jobs/default/%3Cb%3Ex%".into(), &["There is no job <b>x%"]),
    ];
    for (name, place, parts) in pages {
        browser.open(&format!("{address}#/{place}"));
        assert!(!browser.wait_for(parts).contains("hunter2"));
        assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length"), 0);
        browser.screenshot(name);
        browser.resize(360, 700);
        assert_eq!(
            browser.evaluate("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{name}"
        );
        browser.screenshot(&format!("{name}-narrow"));
        browser.resize(1200, 800);
    }

    browser.open(&address);
    browser.wait_for(&["What is wrong"]);
    for (link, shown) in [("db", "Metadata"), (&db.id()[..8], "Hook calls")] {
        browser.tab_to(link);
        browser.press("Enter");
        browser.wait_for(&[shown]);
    }
    browser.tab_to("main stderr");
    agent.cli(&["alloc", "exec", db.id(), "touch", "/data/go"]).ok();
    browser.wait_for(&["later"]);
    assert_eq!(browser.evaluate("document.activeElement.textContent"), "main stderr");

    agent.kill();
    browser.wait_for(&["The agent is unreachable", "later"]);
    browser.screenshot("unreachable");
    agent.resume();
    wait_until(|| browser.wait_for(&["the agent restarted"]), |text| !text.contains("unreachable"));
    assert_eq!(browser.errors, Vec::<String>::new());
}

#[test]
fn a_thousand_allocations_are_one_problem_and_ten_pages() {
    let Some((agent, mut browser, address)) = with_browser() else { return };
    agent.submit(
        &Job::service("many", IDLE)
            .in_group("count = 1000")
            .volume("shared", "multi-node-multi-writer")
            .hcl(),
    );
    browser.open(&address);
    browser.wait_for(&["and 999 more like it"]);
    browser.open(&format!("{address}#/allocations?page=9"));
    browser.wait_for(&["Page 9 of 10, 1000 in all"]);
    browser.tab_to("Next");
    browser.press("Enter");
    browser.wait_for(&["Page 10 of 10"]);

    browser.tab_to("INPUT");
    browser.type_in("[777]");
    wait_until(
        || browser.evaluate("document.querySelectorAll('tbody tr').length"),
        |rows| rows == 1,
    );
    let bookmark = browser.evaluate("location.href");
    browser.open("about:blank");
    browser.open(bookmark.as_str().unwrap());
    assert!(!browser.wait_for(&["many.group[777]"]).contains("[778]"));
    assert_eq!(browser.errors, Vec::<String>::new());
}
