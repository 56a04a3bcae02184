//! The host's half of `wit/keys.wit`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use piton::{HookContext, Interface, TaskHandle, VolumeHandle};

use crate::Result;

/// Keeps each key in `dir`, as `NAMESPACE/VOLUME`. That is also the key's id.
pub fn service(dir: PathBuf) -> io::Result<Interface> {
    DirBuilder::new().recursive(true).mode(0o755).create(dir.parent().unwrap_or(&dir))?;
    DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
    let same_dir = dir.clone();
    Ok(Interface::new("acme:keys/service@1.0.0")
        .function("register", move |_, (volume,): (VolumeHandle,)| {
            let dir = dir.clone();
            off_the_runtime(move || register(&dir, &volume))
        })
        .function("fetch", move |caller, (_, id): (TaskHandle, String)| {
            let dir = same_dir.clone();
            off_the_runtime(move || fetch(&dir, &caller, &id))
        })
        .function("audit", async |caller: HookContext, (task,): (TaskHandle,)| {
            let (job, cgroup) = (caller.job.unwrap_or_default(), task.cgroup("memory"));
            println!(
                "audit: {} at {}: task {:?} of {job:?} is in {cgroup:?}",
                caller.hook,
                caller.point,
                task.name()
            );
        }))
}

/// A function must not block. Its error goes to the hook, so none holds a path of the host.
async fn off_the_runtime(
    work: impl FnOnce() -> Result<String> + Send + 'static,
) -> std::result::Result<String, String> {
    let outcome = tokio::task::spawn_blocking(work).await.map_err(|it| it.to_string())?;
    outcome.map_err(|error| error.to_string())
}

fn register(dir: &Path, volume: &VolumeHandle) -> Result<String> {
    let id = format!("{}/{}", volume.namespace(), volume.id());
    if !dir.join(&id).exists() {
        let mut key = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut key)?;
        fs::create_dir_all(dir.join(volume.namespace()))?;
        // No namespace has a name with a backslash, so this one is free.
        let draft = dir.join(id.replace('/', "\\"));
        let mut file = File::create(&draft)?;
        write!(file, "{:032x}", u128::from_ne_bytes(key))?;
        file.sync_all()?;
        fs::rename(draft, dir.join(&id))?;
        File::open(dir.join(volume.namespace()))?.sync_all()?;
    }
    println!(
        "audit: volume {id:?} is on {:?}, staged at {:?}",
        volume.device(),
        volume.staging_path()
    );
    Ok(id)
}

/// The hook chooses the id, so the agent is asked whether the allocation has that volume.
fn fetch(dir: &Path, caller: &HookContext, id: &str) -> Result<String> {
    let agent = caller.agent.upgrade().ok_or("the agent is gone")?;
    let is_its_own = agent.volumes().iter().any(|volume| {
        let mut claimants = volume.claims.iter().map(|claim| Some(&claim.alloc_id));
        format!("{}/{}", volume.namespace, volume.id) == id
            && claimants.any(|it| it == caller.allocation.as_ref())
    });
    if !is_its_own {
        return Err(format!("the allocation has no claim on the volume of key {id:?}").into());
    }
    Ok(fs::read_to_string(dir.join(id))?)
}
