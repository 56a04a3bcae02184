//! What tasks cost.

use std::time::Instant;

use super::*;

fn pss_kib(pid: u32) -> u64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
#[ignore = "prints measurements"]
fn start_time_and_memory_per_task() {
    scenario(async || {
        let count: usize = std::env::var("TASKS").map_or(100, |count| count.parse().unwrap());
        let bench = Bench::new();
        os::make_shared(&bench.dir).unwrap();
        for (driver, isolated) in [("raw_exec", false), ("exec", true)] {
            let (mut runs, mut times) = (Vec::new(), Vec::new());
            for number in 0..count {
                let volume = bench.dir.join(format!("{driver}-{number}"));
                os::testing::mount_tmpfs(&volume, "size=1m");
                let mut launch = bench.isolated("exec sleep 600", vec![bind(&volume, "/data")]);
                launch.isolation.take_if(|_| !isolated);
                if let Output::Rotated { dir, name, .. } = &mut launch.output {
                    *dir = bench.folder(&format!("logs/{name}"));
                }
                launch.limits = Some(limits::limits(64));
                let (run_dir, before) = (launch.run_dir.clone(), Instant::now());
                runs.push((bench.driver.start(launch).await.unwrap().pid(), run_dir));
                times.push(before.elapsed());
            }
            let helpers = descendants(std::process::id()).into_iter();
            let helpers = helpers.filter(|pid| runs.iter().all(|(task, _)| task != pid));
            let pss = helpers.map(pss_kib).sum::<u64>() / count as u64;
            let before = Instant::now();
            for (pid, run_dir) in runs {
                bench.driver.destroy(&run_dir).await.unwrap();
                assert!(!is_alive(pid));
            }
            let stop = before.elapsed().div_f64(count as f64);
            times.sort_unstable();
            let (median, slow) = (times[count / 2], times[count * 9 / 10]);
            eprintln!(
                "{driver}: start {median:.1?} (p90 {slow:.1?}), stop {stop:.1?}, PSS {pss} KiB"
            );
        }
    });
}

#[test]
fn starting_and_destroying_tasks_leaks_nothing() {
    scenario(async || {
        let cycles: usize = std::env::var("CYCLES").map_or(10, |count| count.parse().unwrap());
        let bench = Bench::new();
        let cycle = async |number: usize| {
            let launch = bench.both("exec sleep 600")[number % 2].clone();
            let launch =
                Launch { limits: Some(limits::limits(64)), output: Output::Discarded, ..launch };
            let process = bench.driver.start(launch.clone()).await.unwrap();
            bench.driver.destroy(&launch.run_dir).await.unwrap();
            assert!(!process.wait().await.lost && !launch.run_dir.exists());
            process
        };
        let held = || {
            let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
            (descriptors, os::mount_table().unwrap().len())
        };
        // Handles on runs that have ended must cost no descriptor either.
        let mut ended = vec![cycle(0).await];
        let before = held();
        for number in 1..=cycles {
            ended.push(cycle(number).await);
        }
        assert_eq!(held(), before);
    });
}
