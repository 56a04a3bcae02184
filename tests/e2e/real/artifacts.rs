//! The `artifact` block.

use piton_testing::image::gzip;
use piton_testing::layer::Layer;
use piton_testing::proxy::{Action, Proxy};
use sha2::{Digest, Sha256};

use super::*;
use crate::harness::server;

/// Serves the files in a machine's `www`.
fn files_of(machine: &Machine) -> Proxy {
    let dir = machine.path("www");
    server(move |request| {
        let file = std::fs::read(dir.join(&request.target()[1..]));
        file.map_or(Message::response(404), |bytes| Message::response(200).with_body(bytes))
    })
}

fn fetching(id: &str, url: &str, rest: &str, script: &str) -> Job {
    Job::batch(id, script).in_task(&format!("artifact {{\nsource = \"http://{url}\"\n{rest}\n}}"))
}

#[test]
fn the_usual_archives_are_unpacked_with_their_modes() {
    let agent = Agent::start("");
    let www = files_of(&agent.machine);
    agent.machine.sh(
        "mkdir -p www app/bin; printf '#!/bin/sh\\necho ran\\n' > app/bin/run; chmod 755 app/bin/run
         for it in tar tar.gz tgz tar.bz2 tar.xz tar.zst zip; do bsdtar -acf www/app.$it app; done",
    );
    for (at, ending) in
        ["tar", "tar.gz", "tgz", "tar.bz2", "tar.xz", "tar.zst", "zip"].iter().enumerate()
    {
        let url = format!("{}/app.{ending}", www.address);
        let job = fetching(&format!("job{at}"), &url, "", "/local/app/bin/run; ls /local");
        assert_eq!(output(&agent, &job.hcl()), "ran\napp\n", "{ending}");
    }
    agent.assert_drains_clean();
}

#[test]
fn modes_and_options_say_where_a_file_goes() {
    let agent = Agent::start("");
    let www = files_of(&agent.machine);
    agent.machine.write("www/a.txt", "plain\n");
    agent.machine.write("www/b.txt.gz", gzip(b"packed\n"));
    #[rustfmt::skip]
    let cases = [
        ("a.txt", "", "cat /local/a.txt", "plain\n"),
        ("a.txt", "destination = \"local/x/y\"", "cat /local/x/y/a.txt", "plain\n"),
        ("a.txt", "destination = \"${NOMAD_ALLOC_DIR}/z\"\nmode = \"file\"", "cat /alloc/z", "plain\n"),
        ("a.txt", "destination = \"secrets\"", "cat /secrets/a.txt", "plain\n"),
        ("a.txt", "chown = true", "echo more >> /local/a.txt; cat /local/a.txt", "plain\nmore\n"),
        ("b.txt.gz", "", "cat /local/b.txt", "packed\n"),
        ("b.txt.gz", "options { archive = false }", "ls /local", "b.txt.gz\n"),
        ("b.txt.gz?archive=false&filename=c", "", "ls /local", "c\n"),
    ];
    for (at, (name, rest, script, shown)) in cases.into_iter().enumerate() {
        let job = fetching(&format!("job{at}"), &format!("{}/{name}", www.address), rest, script);
        assert_eq!(output(&agent, &job.hcl()), shown, "{rest}");
    }
}

#[test]
fn a_checksum_is_checked_and_headers_stay_with_their_server() {
    let agent = Agent::start("");
    let (first, second) = (files_of(&agent.machine), files_of(&agent.machine));
    agent.machine.write("www/a.txt", "plain\n");
    let url = format!("{}/moved", first.address);
    let target = format!("http://{}/a.txt", second.address);
    first.rule(move |_| Action::Reply(Message::response(302).with("location", &target)));
    let job = |id, text: &str| {
        let sum = hex::encode(Sha256::digest(text));
        let rest = format!(
            "mode = \"file\"\ndestination = \"local/f\"\noptions {{ checksum = \"sha256:{sum}\" }}\n\
             headers {{ X-Key = \"hunter2\" }}"
        );
        fetching(id, &url, &rest, "cat /local/f").hcl()
    };
    assert_eq!(output(&agent, &job("good", "plain\n")), "plain\n");
    assert_eq!(first.requests("")[0].header("x-key"), Some("hunter2"));
    assert_eq!(second.requests("")[0].header("x-key"), None);

    let failed = agent.run_job(&job("bad", "other"), "failed");
    assert!(failed.has_event(&["its checksum is"]), "{failed:#?}");
    assert_eq!(agent.machine.sh(&format!("ls -A data/alloc/{}/main/local", failed.id())), "");
    assert!(!agent.log().contains("hunter2") && !failed.0.to_string().contains("hunter2"));
}

#[test]
fn a_download_that_is_cut_short_fails_and_a_whole_one_is_made_once() {
    let mut agent = Agent::start("");
    let www = files_of(&agent.machine);
    let (proxy, mut cuts) = (Proxy::start(&www.address), 0);
    agent.machine.write("www/big", vec![7; 3 << 20]);
    proxy.rule(move |_| {
        cuts += 1;
        if cuts == 1 { Action::Cut(1 << 20) } else { Action::Pass }
    });
    let job = fetching(
        "job",
        &format!("{}/big", proxy.address),
        "",
        "wc -c < /local/big; exec sleep 1000",
    )
    .kind("service")
    .in_group("restart {\nattempts = 1\ndelay = \"0s\"\n}");
    let alloc = agent.run_job(&job.hcl(), "running");
    agent.wait_for_log(&alloc, "3145728\n");
    agent.kill();
    agent.resume();
    agent.cli(&["alloc", "restart", alloc.id()]).ok();
    assert_eq!(agent.wait_for_log(&alloc, "3145728\n3145728\n").lines().count(), 2);
    assert_eq!(proxy.requests("").len(), 2);
}

#[test]
fn nothing_is_written_outside_the_tasks_directory_or_beyond_the_limits() {
    let agent =
        Agent::start("hook \"artifact\" {\nconfig = { max_size = \"1MiB\", max_files = 5 }\n}");
    let www = files_of(&agent.machine);
    agent.machine.sh("mkdir -m 777 outside");
    let outside = agent.machine.path("outside").display().to_string();
    let many = (0..6).fold(Layer::new(), |layer, n| layer.file(&format!("f{n}"), 0o644, ""));
    let cases = [
        (Layer::new().file("../../../../../outside/f", 0o644, "x"), "outside"),
        (Layer::new().symlink("link", &outside).file("link/f", 0o644, "x"), "link"),
        (Layer::new().symlink("up", "../../../../../outside").file("up/f", 0o644, "x"), "up"),
        (Layer::new().hard_link("copy", "/etc/passwd"), "copy"),
        (Layer::new().file("zeros", 0o644, vec![0; 2 << 20]), "max_size"),
        (many, "max_files"),
    ];
    for (at, (layer, word)) in cases.into_iter().enumerate() {
        agent.machine.write(&format!("www/{at}.tgz"), gzip(&layer.finish()));
        let job = fetching(&format!("job{at}"), &format!("{}/{at}.tgz", www.address), "", "true");
        let failed = agent.run_job(&job.hcl(), "failed");
        assert!(failed.has_event(&["artifact 1", word]), "{:#?}", failed.events());
    }
    assert_eq!(agent.machine.sh("ls -A outside"), "");
    let job = fetching("job", "h/f", "destination = \"../../x\"", "true");
    submit(&agent, &job.hcl()).fails_with(&["../../x", "task's directory"]);
}

#[test]
fn a_group_off_the_hosts_network_gets_nothing_from_its_loopback_unless_the_config_allows_it() {
    let Some(machine) = Machine::with_network() else { return };
    let (allowed, other) = (files_of(&machine), files_of(&machine));
    machine.write("www/a.txt", "plain\n");
    let config =
        format!("hook \"artifact\" {{\nadd_grant {{ http = [{:?}] }}\n}}", allowed.address);
    let agent = Agent::start_on(machine, &config);
    let job = |id, url: String| {
        fetching(id, &url, "", "cat /local/a.txt").in_group("network { mode = \"none\" }").hcl()
    };
    assert_eq!(output(&agent, &job("allowed", format!("{}/a.txt", allowed.address))), "plain\n");
    let target = format!("http://{}/a.txt", other.address.replace("127.0.0.1", "localhost"));
    allowed.rule(move |_| Action::Reply(Message::response(302).with("location", &target)));
    for (id, server) in [("direct", &other), ("redirected", &allowed)] {
        let failed = agent.run_job(&job(id, format!("{}/a.txt", server.address)), "failed");
        assert!(failed.has_event(&["loopback", "add_grant"]), "{:#?}", failed.events());
    }
    assert!(other.requests("").is_empty());
}

#[test]
fn other_sources_are_not_supported() {
    let agent = Agent::start("");
    for source in
        ["git::https://h/r.git", "s3://bucket/key", "github.com/a/b", "file:///etc/passwd"]
    {
        let job = Job::batch("job", "true").in_task(&format!("artifact {{ source = {source:?} }}"));
        submit(&agent, &job.hcl()).fails_with(&["not supported", "https://"]);
    }
}

#[test]
fn a_checksum_is_never_skipped_and_a_list_knows_the_file_by_its_served_name() {
    let agent = Agent::start("");
    let www = files_of(&agent.machine);
    agent.machine.sh("mkdir www; cd www; echo plain > a.txt; sha256sum a.txt > sums");
    let job = |id, checksum: &str| {
        let rest = format!("options {{\nchecksum = {checksum:?}\nfilename = \"b\"\n}}");
        fetching(id, &format!("{}/a.txt", www.address), &rest, "cat /local/b").hcl()
    };
    assert_eq!(
        output(&agent, &job("listed", &format!("file:http://{}/sums", www.address))),
        "plain\n"
    );
    let failed = agent.run_job(&job("typo", "sha256:${NOMAD_META_summ}"), "failed");
    assert!(failed.has_event(&["checksum names an unknown variable"]));
}
