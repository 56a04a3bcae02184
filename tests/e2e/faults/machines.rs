//! Machines as operators really set them up. `scripts/test-systemd` has those that need a boot.

use super::*;

#[test]
fn an_agent_starts_on_a_noexec_disk_and_with_damaged_machine_code() {
    let machine = Machine::new();
    machine.sh("mkdir plain closed; mount -t tmpfs -o noexec,nodev,nosuid,mode=711 tmpfs closed");
    machine.write("job.hcl", Job::batch("job", "echo ran").hcl());
    // One small hook is enough, and has to be compiled here.
    machine.write("agent.hcl", "hook \"policy\" {}");
    let run = |dir: &str| {
        let mut run =
            machine.piton(&["run", "--config", "agent.hcl", "--data-dir", dir, "job.hcl"]);
        assert_eq!(Ran::of(run.env_remove("PITON_CACHE_DIR")).ok(), "ran\n");
    };
    run("closed/data");
    run("plain/data");
    let sum = || machine.sh("cksum plain/data/hooks/*.cwasm");
    let whole = sum();
    machine.sh(
        "dd if=/dev/zero of=$(ls plain/data/hooks/*.cwasm) bs=4096 seek=1 count=16 conv=notrunc",
    );
    assert_ne!(sum(), whole);
    run("plain/data");
    assert_eq!(sum(), whole);
}

#[test]
fn a_state_that_cannot_be_saved_is_logged() {
    let mut agent = Agent::start("");
    // Past its limit on the size of files, a write fails. The log goes through a pipe.
    agent.restart_within("trap '' XFSZ; exec PITON 2> >(cat)");
    let pid = agent.run_job(&Job::service("job", IDLE).hcl(), "running").pid();
    let limit =
        |bytes: &str| agent.machine.sh(&format!("prlimit --pid {} --fsize={bytes}:", agent.pid()));
    limit("4096");
    agent.machine.sh(&format!("kill {pid}"));
    wait_until(|| agent.log(), |log| log.contains("cannot save the state"));
    limit("unlimited");
    agent.wait_for_alloc("job", "failed");
}
