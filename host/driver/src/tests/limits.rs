//! Cgroups.

use super::*;
use crate::cgroup::{Cgroup, Layout};

pub fn limits(memory_mib: u64) -> Limits {
    Limits {
        cpu_shares: 500,
        cpu_cap: Some(CpuCap {
            time: Duration::from_millis(100),
            period: Duration::from_millis(100),
        }),
        processes: Some(100),
        memory_bytes: memory_mib << 20,
        memory_max_bytes: None,
    }
}

fn can_limit(driver: &Supervisors) -> bool {
    driver
        .can_limit(Controller::Memory)
        .inspect_err(|why| piton_testing::namespace::skip(why))
        .is_ok()
}

fn cgroup_exists(driver: &Supervisors, launch: &Launch) -> bool {
    match driver.cgroups().as_ref().unwrap().cgroup(&launch.run_dir) {
        Cgroup::V1 { memory, cpu, cpuacct, pids } => {
            [memory, cpu, cpuacct].iter().chain(&pids).any(|dir| dir.exists())
        }
        Cgroup::V2 { dir, .. } => dir.exists(),
    }
}

#[test]
fn running_out_of_memory_is_told_apart_from_a_kill() {
    scenario(async || {
        let bench = Bench::new();
        if !can_limit(&bench.driver) {
            return;
        }
        let greedy = bench.both("exec dd if=/dev/zero of=/dev/null bs=200M count=1");
        let killed = bench.both("kill -9 $$");
        for (launches, expected) in [(greedy, true), (killed, false)] {
            for launch in launches {
                let launch = Launch { limits: Some(limits(16)), ..launch };
                let exit = bench.driver.start(launch.clone()).await.unwrap().wait().await;
                assert_eq!((exit.code, exit.out_of_memory), (137, expected));
                assert!(!cgroup_exists(&bench.driver, &launch));
            }
        }
    });
}

/// Kills the guard and the supervisor, which leaves only the cgroup to find the task's children by.
async fn assert_cgroup_catches_orphans(bench: &Bench) {
    let launch =
        Launch { limits: Some(limits(64)), ..bench.raw("setsid sleep 600 & echo up; wait") };
    let process = bench.start_until_output(&launch).await;
    assert!(cgroup_exists(&bench.driver, &launch));
    let supervisor = parent_of(process.pid());
    let all = descendants(supervisor);
    kill(parent_of(supervisor));
    kill(supervisor);
    assert!(process.wait().await.lost);
    assert!(!cgroup_exists(&bench.driver, &launch));
    for pid in all {
        until_dead(pid).await;
    }
}

#[test]
fn a_cgroup_accounts_for_its_task_and_catches_its_orphans() {
    scenario(async || {
        let bench = Bench::new();
        if !can_limit(&bench.driver) {
            return;
        }
        let script = "head -c 8000000 /dev/zero >/dev/shm/fill; echo up; exec sleep 600";
        let launch = Launch { limits: Some(limits(64)), ..bench.isolated(script, Vec::new()) };
        let stats = bench.start_until_output(&launch).await.stats().await.unwrap();
        assert!(stats.memory_bytes >= 8_000_000 && !stats.cpu_time.is_zero(), "{stats:?}");
        bench.driver.destroy(&launch.run_dir).await.unwrap();
        assert_cgroup_catches_orphans(&bench).await;
    });
}

/// A machine with version 1 usually has a version 2 tree as well, but no controllers in it.
#[test]
fn a_version_2_cgroup_holds_its_task_even_without_controllers() {
    scenario(async || {
        let table = os::mount_table().unwrap();
        let Some(unified) = table.into_iter().find(|mount| mount.file_system == "cgroup2") else {
            return piton_testing::namespace::skip("cgroups version 2 are not mounted");
        };
        if has_real_root("creating a cgroup at the top") {
            let bench = Bench::new();
            let layout = Layout(Cgroup::V2 { dir: unified.point, controllers: Vec::new() });
            assert!(bench.driver.cgroups.set(Ok(layout)).is_ok());
            let launch = bench.isolated("grep -x 0::/ /proc/self/cgroup && grep -x $$ /sys/fs/cgroup/cgroup.procs && test $(wc -l < /sys/fs/cgroup/cgroup.procs) -lt 5", Vec::new());
            bench.output_of(Launch { limits: Some(limits(64)), ..launch }).await;
            assert_cgroup_catches_orphans(&bench).await;
        }
    });
}
