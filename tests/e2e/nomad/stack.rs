//! The files of `examples/stack`, unchanged, on Nomad's own client and drivers.

use super::cluster::{Cluster, get};
use crate::harness::{in_checkout, wait_until};
use crate::real::stack::wait_for_stack;

/// Nomad takes no CNI plugin that does not say its version, and Debian's do not.
const SAY_VERSION: &str = "mkdir cni; for it in /usr/lib/cni/* /opt/cni/bin/*; do
    test -x $it || continue; name=${it##*/}
    printf '#!/bin/sh\\ntest -n \"$CNI_COMMAND\" && exec %s\\necho CNI %s plugin v1.1.1\\n' $it $name > cni/$name
    done; chmod +x cni/*";

#[test]
fn the_stack_runs_on_nomad() {
    let Some(mut cluster) = Cluster::with_server() else { return };
    let machine = &cluster.machine;
    machine.sh(&format!("cp -r {:?} stack; {SAY_VERSION}", in_checkout("examples/stack")));
    let dir = machine.path("").display().to_string();
    machine.write(
        "nomad.hcl",
        format!(
            r#"data_dir = "{dir}nomad"
                        ports {{ http = 5000 }}
client {{
              cni_path = "{dir}cni"
              options  = {{ "driver.allowlist" = "exec,raw_exec" }}
              chroot_env {{ "/bin/busybox" = "/bin/busybox" }}
            }}
            plugin "raw_exec" {{
              config {{ enabled = true }}
            }}"#
        ),
    );
    // A client that comes sooner waits long for its next try.
    wait_until(
        || get("operator/keyring/keys").unwrap_or_default(),
        |keys| keys[0]["State"] == "active",
    );
    let shared = in_checkout("tests/e2e/nomad");
    let configs = format!("-config {shared:?}/agent.hcl -config {shared:?}/client.hcl");
    cluster.launch("nomad", &format!("exec nomad agent {configs} -config nomad.hcl"));

    let vars = [format!("-var=piton={dir}plugins/piton"), format!("-var=data_dir={dir}nomad")];
    cluster
        .nomad(&["job", "run", "-detach", &vars[0], &vars[1], "stack/nomad/plugin.nomad.hcl"])
        .ok();
    let is_healthy =
        |it: &serde_json::Value| it["NodesHealthy"] == 1 && it["ControllersHealthy"] == 1;
    wait_until(|| get("plugin/csi/local").unwrap_or_default(), is_healthy);
    cluster.nomad(&["volume", "create", "stack/starts.volume.hcl"]).ok();
    cluster.nomad(&["var", "put", "@stack/stack.nv.hcl"]).ok();
    for job in ["stack/releases.nomad.hcl", "stack/stack.nomad.hcl"] {
        cluster.nomad(&["job", "run", "-detach", job]).ok();
    }
    wait_for_stack("Hello from a variable", 1);
}
