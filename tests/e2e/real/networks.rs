//! Networks of groups and of containers.

use std::net::{TcpListener, UdpSocket};

use serde_json::json;

use super::*;
use crate::harness::{needs_root, probe};

const BRIDGE: &str = "network {\nmode = \"bridge\"\nport \"http\" { to = 8080 }\n}";

/// A task's address on the default bridge.
fn address(agent: &Agent, alloc: &Alloc) -> String {
    let shown = exec(agent, alloc, "busybox ip -o -4 address show eth0").ok();
    shown.split([' ', '/']).find(|it| it.starts_with("172.26.")).unwrap().into()
}

#[test]
fn a_bridge_groups_tasks_share_loopback_and_keep_their_network_through_kill_9() {
    let Some(mut agent) = networked("") else { return };
    let ask = "until busybox wget -qO- 127.0.0.1:8080; do sleep 0.05; done; exec sleep 1000";
    let job = Job::service("web", SERVE).in_group(BRIDGE).task("side", ask, "");
    let alloc = serve(&agent, &job.in_group("restart {\nattempts = 1\ndelay = \"0s\"\n}").hcl());
    let (outside, inside) = (published(&agent, &alloc), address(&agent, &alloc));
    assert_eq!(wait_for_page(&outside), "web\n");
    wait_until(|| agent.cli(&["alloc", "logs", alloc.id(), "side"]).ok(), |it| it == "web\n");
    assert!(page("127.0.0.1:8080", "/").is_err());
    let shown = exec(&agent, &alloc, "echo $NOMAD_PORT_http $NOMAD_ALLOC_ADDR_http").ok();
    assert_eq!(shown, format!("8080 {inside}:8080\n"));

    agent.kill();
    assert_eq!(page(&outside, "/").unwrap(), "web\n");
    agent.resume();
    assert_eq!(agent.alloc(alloc.id()).pid(), alloc.pid());
    agent.cli(&["alloc", "restart", alloc.id()]).ok();
    agent.wait_for("web", |it| it.task("main")["Restarts"] == 1 && it.status() == "running");
    assert_eq!((wait_for_page(&outside), address(&agent, &alloc)), ("web\n".into(), inside));

    agent.stop("web");
    assert_no_network_is_left(&agent);
    agent.assert_drains_clean();
}

#[test]
fn a_container_has_its_own_network_and_publishes_only_the_ports_that_it_lists() {
    let Some(agent) = networked("") else { return };
    let ports = "network {\nport \"http\" { to = 80 }\nport \"admin\" { static = 9000 }\n}";
    let script = format!("busybox httpd -p 9000 -h /local; {SERVE}");
    let job = |id| boxed(&agent, &Job::service(id, &script).in_group(ports), "ports = [\"http\"]");
    let first = serve(&agent, &job("first"));
    let second = serve(&agent, &job("second").replace("9000 }", "9001 }"));
    assert_eq!(wait_for_page(&published(&agent, &first)), "first\n");
    assert_eq!(wait_for_page(&published(&agent, &second)), "second\n");
    assert!(page("127.0.0.1:9000", "/").is_err() && page("127.0.0.1:80", "/").is_err());

    // What listens on the host's loopback is out of its reach.
    let private = crate::harness::server(|_| Message::response(200));
    exec(&agent, &first, &format!("wget -qO- {}", private.address)).fails_with(&["refused"]);
    let hairpin = exec(&agent, &first, "wget -qO- $NOMAD_ADDR_http").ok();
    let neighbour = exec(&agent, &first, &format!("wget -qO- {}", address(&agent, &second))).ok();
    assert_eq!([hairpin, neighbour], ["first\n", "second\n"]);
    agent.assert_drains_clean();
    assert_no_network_is_left(&agent);
}

#[test]
fn the_old_network_block_in_resources_works_with_port_map() {
    let Some(agent) = networked("") else { return };
    let job = Job::service("old", SERVE)
        .in_task("resources {\nnetwork {\nmbits = 10\nport \"http\" { static = 8123 }\n}\n}");
    let alloc = serve(&agent, &boxed(&agent, &job, "port_map {\nhttp = 80\n}"));
    assert_eq!(wait_for_page("127.0.0.1:8123"), "old\n");
    assert_eq!(exec(&agent, &alloc, "echo $NOMAD_PORT_http").ok(), "80\n");
}

#[test]
fn a_task_has_the_name_hosts_and_resolver_that_its_job_gives() {
    let Some(agent) = networked("") else { return };
    let show = "hostname; cat /etc/hostname /etc/resolv.conf; grep -v localhost /etc/hosts";
    let config = "hostname = \"box-${NOMAD_ALLOC_INDEX}\"\ndns_servers = [\"192.0.2.53\"]\n\
        dns_search_domains = [\"a.test\"]\ndns_options = [\"ndots:2\"]\n\
        extra_hosts = [\"db:192.0.2.7\", \"home:host-gateway\"]";
    assert_eq!(
        output(&agent, &boxed(&agent, &Job::batch("own", show), config)),
        "box-0\nbox-0\nnameserver 192.0.2.53\nsearch a.test\noptions ndots:2\n\
         192.0.2.7\tdb\n172.26.80.1\thome\n172.26.80.2\tbox-0\n"
    );

    let network = "network {\nmode = \"bridge\"\nhostname = \"pod\"\n\
        dns {\nservers = [\"192.0.2.54\"]\n}\n}";
    let job = Job::batch("shared", "uname -n; grep nameserver /etc/resolv.conf").in_group(network);
    for job in [job.hcl(), boxed(&agent, &job, "")] {
        assert_eq!(output(&agent, &job), "pod\nnameserver 192.0.2.54\n");
    }
}

#[test]
fn mode_none_has_loopback_alone_and_needs_no_plugin() {
    if !needs_root("a network namespace") {
        return;
    }
    let agent = Agent::start("");
    let script = "busybox ip -o -4 address | busybox awk '{ print $2 }'";
    let job = Job::batch("group", script).in_group("network { mode = \"none\" }");
    let own = boxed(&agent, &Job::batch("own", script), "network_mode = \"none\"");
    for job in [job.hcl(), job.raw().hcl(), own] {
        assert_eq!(output(&agent, &job), "lo\n");
    }
    agent.assert_drains_clean();
}

#[test]
fn a_cni_network_comes_from_its_file() {
    let Some(agent) = networked("cni { config_dir = \"cni\" }") else { return };
    let job = Job::service("web", SERVE).in_group(&BRIDGE.replace("bridge", "cni/lab")).hcl();
    submit(&agent, &job).fails_with(&["lab", "cni"]);

    let ipam = json!({ "type": "host-local", "subnet": "10.9.0.0/24" });
    let plugins = json!([
        { "type": "ptp", "ipam": ipam, "dns": { "nameservers": ["10.9.0.1"] } },
        { "type": "portmap", "capabilities": { "portMappings": true } },
    ]);
    let network = json!({ "cniVersion": "1.0.0", "name": "lab", "plugins": plugins });
    agent.machine.write("cni/any-name.conflist", network.to_string());
    let alloc = serve(&agent, &job);
    assert_eq!(wait_for_page("10.9.0.2:8080"), "web\n");
    assert!(exec(&agent, &alloc, "cat /etc/resolv.conf").ok().contains("nameserver 10.9.0.1\n"));

    // The debt holds all that undoing it takes.
    agent.machine.sh("rm cni/*");
    agent.stop("web");
    assert_no_network_is_left(&agent);
}

#[test]
fn a_port_of_a_host_network_is_published_there_alone() {
    let Some(machine) = Machine::with_network() else { return };
    machine
        .sh("ip link add lan type bridge; ip address add 10.7.0.1/24 dev lan; ip link set lan up");
    let agent = Agent::start_on(machine, "host_network \"lan\" { cidr = \"10.7.0.0/24\" }");
    let network = BRIDGE.replace("{ to = 8080 }", "{\nstatic = 8123\nhost_network = \"lan\"\n}");
    let job = Job::service("web", SERVE).in_group(&network).hcl();
    submit(&agent, &job.replace("\"lan\"", "\"wan\"")).fails_with(&["wan", "host_network"]);
    let alloc = serve(&agent, &job);
    assert_eq!(wait_for_page("10.7.0.1:8123"), "web\n");
    assert!(page("127.0.0.1:8123", "/").is_err());
    assert_eq!(exec(&agent, &alloc, "echo $NOMAD_ADDR_http").ok(), "10.7.0.1:8123\n");
}

#[test]
fn a_port_is_free_for_tcp_and_udp_or_is_not_taken() {
    let Some(agent) = networked("node { dynamic_ports = \"21000-21003\" }") else {
        return;
    };
    let _taken = (
        TcpListener::bind("127.0.0.1:21000").unwrap(),
        UdpSocket::bind("0.0.0.0:21001").unwrap(),
        UdpSocket::bind("127.0.0.1:21003").unwrap(),
    );
    for round in 0..4 {
        let job = Job::batch(&format!("job{round}"), "echo $NOMAD_HOST_PORT_http").in_group(BRIDGE);
        assert_eq!(output(&agent, &job.hcl()), "21002\n");
    }
    let job = Job::batch("fixed", "true").in_group(&BRIDGE.replace("to = 8080", "static = 21001"));
    assert!(agent.run_job(&job.hcl(), "failed").has_event(&["21001 is in use"]));
    assert_no_network_is_left(&agent);
}

#[test]
fn after_a_reboot_a_group_gets_a_network_again_and_its_old_address_is_given_back() {
    let Some(mut agent) = networked("") else { return };
    let job = Job::service("web", SERVE).in_group(&BRIDGE.replace("to = 8080", "static = 8123"));
    serve(&agent, &job.in_group("restart {\nattempts = 1\ndelay = \"0s\"\n}").hcl());
    agent.reboot();
    agent.resume();
    assert_eq!(wait_for_page("127.0.0.1:8123"), "web\n");
    agent.stop("web");
    assert_no_network_is_left(&agent);
}

#[test]
fn without_the_plugins_a_job_is_refused_with_what_to_install() {
    if !needs_root("a bridge") {
        return;
    }
    let agent = Agent::start("");
    let job = Job::batch("job", "echo ran");
    let install = "apt install containernetworking-plugins";
    submit(&agent, &job.clone().in_group(BRIDGE).hcl()).fails_with(&[install]);
    submit(&agent, &boxed(&agent, &job, "")).fails_with(&[install, "network_mode = \"host\""]);
    assert_eq!(output(&agent, &boxed(&agent, &job, "network_mode = \"host\"")), "ran\n");
}

#[test]
fn without_root_only_the_hosts_network_is_accepted() {
    let Some(machine) = Machine::with_network() else { return };
    let image = versioned("1").write_oci_archive(&machine.path("image.tar"));
    let job = Job::batch("job", "echo ran");
    machine.write("own.hcl", container_as_written(&job, &image, ""));
    machine.write("host.hcl", container_as_written(&job, &image, "network_mode = \"host\""));
    machine.write("group.hcl", job.in_group(BRIDGE).hcl());
    let run = |file| Ran::of(machine.piton_as_nobody().args(["run", file]));
    run("own.hcl").fails_with(&["root", "network_mode = \"host\""]);
    run("group.hcl").fails_with(&["root", "mode = \"host\""]);
    assert_eq!(run("host.hcl").ok(), "ran\n");
}

#[test]
fn each_hook_can_be_turned_off_or_replaced_by_its_name() {
    let blocks = [
        ("network", Job::batch("job", "true").in_group("network { mode = \"none\" }")),
        ("artifact", Job::batch("job", "true").in_task("artifact { source = \"http://h/f\" }")),
        ("services", Job::batch("job", "true").in_task("service { name = \"web\" }")),
        ("vault", Job::batch("job", "true").in_task("vault {}")),
        ("template", Job::batch("job", "true").in_task(&template("x", ""))),
    ];
    let off = blocks.iter().map(|(name, _)| format!("hook {name:?} {{ enabled = false }}\n"));
    let mut agent = Agent::start(&String::from_iter(off));
    for (name, job) in &blocks {
        submit(&agent, &job.hcl()).fails_with(&[name.trim_end_matches('s'), "hook"]);
    }

    // A copy of the shipped component is any user's hook, with the grants that its block gives.
    let source = crate::harness::in_checkout("host/components/services.wasm");
    agent.terminate();
    agent.configure(&format!(
        "hook \"services\" {{\nsource = {source:?}\ngrant {{ resources = [\"network\"] }}\n}}\n{}",
        probe("artifact", "", json!({}))
    ));
    agent.resume();
    serve(&agent, &Job::service("web", IDLE).in_task("service { name = \"web\" }").hcl());
    wait_until(|| instances(&agent, "web"), |all| all.len() == 1);
    submit(&agent, &blocks[1].1.hcl()).fails_with(&["artifact"]);
}

#[test]
fn a_ports_address_is_the_same_wherever_a_task_reads_it_and_two_tasks_cannot_publish_it() {
    let Some(agent) = networked("") else { return };
    let job = Job::batch("job", "echo $B $(cat /local/out) $(grep home /etc/hosts)")
        .in_group("network {\nport \"a\" { static = 8123 }\n}")
        .in_task("env { B = \"${NOMAD_ADDR_a}\" }")
        .in_task(&template("{{ env \"B\" }}", ""));
    let config = "ports = [\"a\"]\nextra_hosts = [\"home:${NOMAD_IP_a}\"]";
    let shown = output(&agent, &boxed(&agent, &job, config));
    assert_eq!(shown, "172.26.80.1:8123 172.26.80.1:8123 172.26.80.1 home\n");
    submit(&agent, &boxed(&agent, &job.task("side", "true", ""), config))
        .fails_with(&["from two tasks"]);
}
