//! Seeded submissions, stops, pulls, plugin faults and kills, with GC off.
//!
//! `PITON_CHAOS=SEED:MOVES` picks a longer run. A seed fixes the moves, and not their timing.

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use piton_testing::image::TestImage;
use piton_testing::layer::Layer;
use piton_testing::proxy::{Action, Proxy};
use piton_testing::registry::TestRegistry;
use tonic::Code;

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::wait_until;
use crate::images::container;

const VOLUMES: [&str; 3] = ["a", "b", "c"];
const JOBS: [&str; 5] = ["j0", "j1", "j2", "j3", "j4"];

/// It holds a lock in its volume for as long as any of its processes lives.
fn writer(id: &str, volume: &str, version: u32, rng: &mut Rng) -> Job {
    let end =
        ["sleep 1000 & wait", "trap '' INT; sleep 1000", "sleep 0.1", "exit 1"][rng.usize(..4)];
    let script = format!(
        "cd /{volume}; exec 9>>lock; /bin/flock -n 9; [ $? != 1 ] || echo $NOMAD_ALLOC_ID >> second; \
         echo {version} >> runs; {end}"
    );
    let job = if rng.bool() { Job::service(id, &script) } else { Job::batch(id, &script) };
    job.volume(volume, SINGLE)
        .in_task("kill_timeout = \"200ms\"\nuser = \"nobody\"")
        .in_group("restart {\nattempts = 2\ndelay = \"20ms\"\n}")
}

#[test]
fn a_single_writer_volume_never_has_two_and_nothing_is_left() {
    let Some(registry) = TestRegistry::start() else { return };
    let chosen = std::env::var("PITON_CHAOS").unwrap_or("1:150".into());
    let (seed, moves) = chosen.split_once(':').unwrap();
    let (mut rng, proxy) = (Rng::with_seed(seed.parse().unwrap()), Proxy::start(&registry.address));
    let mut rig = Rig::configured("gc { interval = \"1000h\" }", &VOLUMES, SINGLE);
    let base = TestImage::of([Layer::busybox().program(Path::new("/usr/bin/flock"), "bin/flock")]);
    let mut faults = Vec::new();

    for version in 0..moves.parse().unwrap() {
        let (id, volume) = (JOBS[rng.usize(..JOBS.len())], VOLUMES[rng.usize(..VOLUMES.len())]);
        match rng.u8(..20) {
            0..7 => rig.submit(&writer(id, volume, version, &mut rng).hcl()),
            7 | 8 => {
                let top = Layer::new().file("version", 0o644, version.to_string());
                let image = base.clone().layer(top, piton_testing::image::Compression::Gzip);
                let name = registry.push(&format!("app:{version}"), &image);
                let mut cuts = rng.u8(..3);
                proxy.on("/blobs/", move || {
                    cuts = cuts.saturating_sub(1);
                    if cuts > 0 { Action::Cut(20) } else { Action::Pass }
                });
                let name = name.replace(&registry.address, &proxy.address);
                rig.submit(&container(&writer(id, volume, version, &mut rng), &name, ""));
            }
            9..14 => {
                let how = ["--detach", "--purge", "--force"][rng.usize(..3)];
                let flags = if how == "--detach" { vec![how] } else { vec![how, "--detach"] };
                // There may be no such job.
                rig.cli(&[&["job", "stop", id], &flags[..]].concat());
            }
            14..17 => {
                let when = rig.script.when(CYCLE[rng.usize(..CYCLE.len())]).times(rng.usize(1..3));
                faults.push(match rng.u8(..3) {
                    0 => when.lose_reply(),
                    1 => when.fail(Code::Unavailable, "chaos"),
                    _ => when.hold_after(),
                });
                if faults.len() > 2 {
                    faults.remove(0).release();
                }
            }
            17 => {
                let plugin = rig.wait_for_alloc(PLUGIN, "running");
                rig.cli(&["alloc", "restart", plugin.id()]);
            }
            _ => rig.restart(),
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..120)));
    }

    faults.iter().for_each(|fault| fault.release());
    JOBS.iter().for_each(|id| _ = rig.cli(&["job", "stop", "--detach", id]));
    let is_done = |it: &serde_json::Value| it["Released"] == true || it["JobID"] == PLUGIN;
    wait_until(
        || rig.json(&["alloc", "status"]),
        |all| all.as_array().unwrap().iter().all(is_done),
    );
    let runs: usize = VOLUMES.iter().map(|it| rig.read(it, "runs").lines().count()).sum();
    println!("{runs} writers ran");
    assert!(runs > 3);
    for volume in VOLUMES {
        assert_eq!((rig.read(volume, "second"), rig.claims(volume)), (String::new(), Vec::new()));
    }
    rig.script.assert_clean();
    rig.cli(&["system", "drain"]).ok();
    rig.assert_nothing_is_left();
}
