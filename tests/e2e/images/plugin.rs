//! A CSI plugin in one container, and its consumer in another.

use piton_testing::image::TestImage;
use piton_testing::layer::Layer;

use super::container;
use crate::harness::{Agent, Job, needs_root, volume_file, wait_until};

const WRITER: &str = "single-node-writer";

#[test]
fn a_plugin_in_a_container_serves_another_container_and_both_survive_kill_9() {
    if !needs_root("a privileged container") {
        return;
    }
    let mut agent = Agent::start("tasks {\nallow_privileged = true\nallow_host_binds = true\n}");
    agent.machine.sh(&format!("mkdir storage; strip -o piton {:?}", env!("CARGO_BIN_EXE_piton")));
    let plugin = TestImage::of([Layer::new().program(&agent.machine.path("piton"), "piton")]);
    let plugin = plugin.write_docker_archive(&agent.machine.path("plugin.tar"));
    let busybox = super::versioned("1").write_oci_archive(&agent.machine.path("busybox.tar"));

    let config = format!(
        "command = \"/piton\"\nargs = [\"csi-local\", \"--root\", \"/storage\"]\n\
         privileged = true\nvolumes = [\"{}:/storage\"]",
        agent.machine.path("storage").display()
    );
    let job = Job::service("plugin", "")
        .kind("system")
        .in_task("csi_plugin {\nid = \"boxed\"\ntype = \"monolith\"\n}");
    let plugin = agent.run_job(&container(&job, &plugin, &config), "running");
    let healthy = |agent: &Agent| {
        wait_until(|| agent.json(&["plugin", "status"]), |all| all[0]["NodesHealthy"] == 1)
    };
    healthy(&agent);
    agent.with_file(&["volume", "create"], &volume_file("data", "boxed", WRITER, "")).ok();
    let job = Job::service("writer", "echo before >/data/file; echo up; exec sleep 1000");
    let writer = agent.run_job(&container(&job.volume("data", WRITER), &busybox, ""), "running");
    agent.wait_for_log(&writer, "up");

    agent.kill();
    agent.resume();
    healthy(&agent);
    for before in [&plugin, &writer] {
        assert_eq!(agent.alloc(before.id()).pid(), before.pid());
    }
    agent.cli(&["alloc", "exec", writer.id(), "sh", "-c", "echo after >>/data/file"]).ok();
    agent.stop("writer");
    let job = Job::batch("reader", "cat /data/file").volume("data", WRITER);
    let reader = agent.run_job(&container(&job, &busybox, ""), "complete");
    assert_eq!(agent.logs(&reader), "before\nafter\n");
    agent.assert_drains_clean();
    assert_eq!(agent.machine.sh("cat storage/volumes/*/data/file"), "before\nafter\n");
}
