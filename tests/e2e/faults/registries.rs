//! What real registries, and the machines that pull from them, have.

use piton_testing::http::Message;
use piton_testing::proxy::{Action, Proxy};
use piton_testing::registry::{PASSWORD, TestRegistry, USERNAME};

use super::*;
use crate::images::{container, output, versioned};

#[test]
fn a_registry_that_says_when_to_come_back_is_left_alone_until_then() {
    let Some(registry) = TestRegistry::start() else { return };
    let (agent, proxy) = (Agent::start(""), Proxy::start(&registry.address));
    proxy.on("/manifests/", || Action::Reply(Message::response(429).with("Retry-After", "86400")));
    agent.submit(&container(&Job::batch("job", "true"), &format!("{}/app:1", proxy.address), ""));
    agent.wait_for("job", |it| it.has_event(&["Retrying in 60s", "429"]));
    agent.stop("job");
    assert_eq!(proxy.requests("/manifests/").len(), 1);
}

#[test]
fn a_credential_helper_gives_the_login_and_its_failure_is_named() {
    let Some(registry) = TestRegistry::start_private() else { return };
    let (name, mut agent) = (registry.push("app:1", &versioned("private")), Agent::start(""));
    let login = json!({ "Username": USERNAME, "Secret": PASSWORD });
    let helper =
        format!("#!/bin/sh\ntest \"$1 $(cat)\" = 'get {}' && echo '{login}'", registry.address);
    agent.machine.write("bin/docker-credential-test", helper);
    agent.machine.sh("chmod +x bin/*");
    agent.restart_within("PATH=$PWD/bin:$PATH DOCKER_CONFIG=$PWD exec PITON");

    agent.machine.write("config.json", json!({ "credsStore": "absent" }).to_string());
    let failed = agent.run_job(&container(&Job::batch("first", "true"), &name, ""), "failed");
    assert!(failed.has_event(&["helper \"absent\"", "cannot be run"]), "{:#?}", failed.events());
    let config = json!({ "credsStore": "absent", "credHelpers": { &registry.address: "test" } });
    agent.machine.write("config.json", config.to_string());
    assert_eq!(output(&agent, "second", &name, "", "cat /version"), "private");
    assert!(!agent.log().contains(PASSWORD));
}

#[test]
fn a_self_signed_authority_serves_only_if_it_is_trusted_and_has_the_name() {
    let machine = Machine::new();
    for (file, name) in [("own", "localhost"), ("other", "localhost"), ("misnamed", "elsewhere")] {
        machine.sh(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -addext subjectAltName=DNS:{name} -keyout {file}.key -out {file}.pem"
        ));
    }
    machine.sh("cat own.pem misnamed.pem > trusted.pem");
    let mut agent = Agent::start_on(machine, "");
    agent.restart_within("SSL_CERT_FILE=$PWD/trusted.pem exec PITON");
    for (file, words) in
        [("own", "http: 200"), ("other", "http refused"), ("misnamed", "http refused")]
    {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        agent.machine.sh(&format!(
            "openssl s_server -www -accept 127.0.0.1:{port} -cert {file}.pem -key {file}.key >/dev/null 2>&1 &"
        ));
        wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok(), |up| *up);
        let get = json!({ "do": "http", "url": format!("https://localhost:{port}/"), "report": true, "go_on": true });
        let grant = format!("grant {{ http = [\"localhost:{port}\"] }}");
        agent.configure(&probe("client", &grant, json!({ "prerun": [get] })));
        agent.cli(&["hook", "reload"]).ok();
        let alloc = agent.run_job(&Job::batch(file, "true").hcl(), "complete");
        assert!(alloc.has_event(&[words]), "{:#?}", alloc.events());
    }
}
