//! The root, mounts and privileges of an isolated task.

use std::path::{Component, Path, PathBuf};

use piton_driver::{Authority, Isolation, Mount, Privileges, Processes, Root};
use piton_image::usual_docker_config;
use piton_spec::container::check_volume_name;
use piton_spec::hook::SecretSource;
use piton_spec::job::{Propagation, Task, TaskConfig, check_destination};
use piton_state::data_dir::AllocDir;

use crate::node::Node;
use crate::site::Site;

/// Where the packaged unit and the manual keep the config and hooks' secrets.
const CONFIG_DIR: &str = "/etc/piton";

/// A container's root has no layers yet.
pub fn isolation(site: Site, spec: &Task, hooks_mounts: Vec<Mount>) -> Result<Isolation, String> {
    let Site { node, dir: alloc_dir, .. } = site;
    let (dir, container) = (alloc_dir.task(&spec.name), spec.config.container.as_ref());
    let whole = |source: PathBuf, destination: PathBuf| Mount {
        source,
        subpath: PathBuf::new(),
        destination,
        read_only: false,
        propagation: Propagation::Private,
        authority: Authority::Job,
    };
    // An image has a /tmp of its own.
    let own = ["local", "secrets"].into_iter().chain(container.is_none().then_some("tmp"));
    // As subpaths, since a container that binds the task's directory can put symlinks there.
    let own = own.map(|name| Mount {
        subpath: name.into(),
        ..whole(dir.root().into(), Path::new("/").join(name))
    });
    let mut mounts: Vec<_> = own.chain([whole(alloc_dir.shared(), "/alloc".into())]).collect();
    for device in container.iter().flat_map(|it| &it.devices) {
        let mount =
            whole(device.host_path.clone().into(), check_destination(&device.container_path)?);
        mounts.push(Mount { authority: Authority::JobDevices, ..mount });
    }
    let mut isolation = Isolation::default();
    let is_hosts_plugin =
        spec.csi_plugin.is_some() && container.is_some_and(|it| it.binds_hosts_root());
    for bind in container.iter().flat_map(|it| &it.binds) {
        let (source, subpath) = bind_source(alloc_dir, spec, &bind.source);
        let propagation = match bind.propagation {
            // It must see what the host's own programs mount for it.
            Propagation::Private if is_hosts_plugin && bind.source == "/" => {
                Propagation::HostToTask
            }
            other => other,
        };
        mounts.push(Mount {
            subpath,
            read_only: bind.read_only,
            propagation,
            ..whole(source, check_destination(&bind.target)?)
        });
    }
    for volume in container.iter().flat_map(|it| &it.named_volumes) {
        let target = check_destination(&volume.target)?;
        let Some(name) = &volume.name else {
            isolation.writable.push(target);
            continue;
        };
        check_volume_name(name)?;
        let source = node.data_dir.named_volume(&site.job.header.namespace, name);
        isolation.seeded.push((source.clone(), volume.copies_image.then(|| target.clone())));
        mounts.push(Mount {
            read_only: volume.read_only,
            authority: Authority::Operator,
            ..whole(source, target)
        });
    }
    let is_for_volumes =
        |mount: &&Mount| is_hosts_plugin && mount.source.starts_with(node.data_dir.csi().mounts());
    // Also beneath its bind of the host's root, since what is mounted there would not reach the host.
    let binds = container.iter().flat_map(|it| &it.binds).filter(|it| it.source == "/");
    for root in binds.map(|it| &*it.target).chain(["/"]) {
        for mount in hooks_mounts.iter().filter(is_for_volumes) {
            let destination = check_destination(&format!("{root}/{}", mount.source.display()))?;
            mounts.push(Mount { destination, ..mount.clone() });
        }
    }
    mounts.extend(hooks_mounts);
    if let Some(container) = container {
        isolation.sysctls.clone_from(&container.sysctls);
        isolation.shm_bytes = container.shm_bytes;
        isolation.tmpfs.clone_from(&container.tmpfs);
        container.tmpfs.iter().try_for_each(|it| check_destination(&it.target).map(drop))?;
    }
    // A mount must come before those inside it. Of two on one path, the later stays on top.
    mounts.sort_by(|one, other| one.destination.cmp(&other.destination));
    let TaskConfig { cap_add: add, cap_drop: drop, security, .. } = spec.config.clone();
    let privileged = container.is_some_and(|it| it.privileged);
    Ok(Isolation {
        root: container.map_or(Root::HostSystem, |_| Root::Layers(Vec::new())),
        read_only_root: container.is_some_and(|it| it.readonly_rootfs),
        mounts,
        privileges: if privileged {
            Privileges::Full
        } else {
            Privileges::Default { add, drop, security }
        },
        data_dir: node.data_dir.root().into(),
        hidden: if container.is_some() { Vec::new() } else { agents_secret_files(node) },
        processes: match container {
            _ if spec.config.host_pid => Processes::Host,
            Some(container) if !container.init => Processes::Own,
            _ => Processes::BesideInit,
        },
        has_hosts_ipc: spec.config.host_ipc,
        ..isolation
    })
}

/// A directory that no task can replace, and the path beneath it. That is empty for a path of the host's.
pub fn bind_source(alloc_dir: &AllocDir, task: &Task, source: &str) -> (PathBuf, PathBuf) {
    match within_alloc(task, source) {
        Some((entry, subpath)) => (alloc_dir.root().join(entry), subpath),
        None => (alloc_dir.task(&task.name).root().join(source), PathBuf::new()),
    }
}

/// The entry of the allocation's directory that a bind's source lies in, and the path beneath that.
/// The directory itself does not count: a task that had it could redirect every path in there.
fn within_alloc(task: &Task, source: &str) -> Option<(PathBuf, PathBuf)> {
    let mut path = PathBuf::from(&*task.name);
    for part in Path::new(source).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            _ => return None,
        }
    }
    let mut parts = path.components();
    Some((parts.next()?.as_os_str().into(), parts.as_path().into()))
}

fn agents_secret_files(node: &Node) -> Vec<PathBuf> {
    let hooks = node.hooks.list();
    let secrets = hooks.iter().flat_map(|hook| hook.definition.secrets.values());
    let file = |source: &SecretSource| match source {
        SecretSource::File(path) => Some(path.clone()),
        SecretSource::Env(_) => None,
    };
    let mut files: Vec<_> = secrets.filter_map(file).collect();
    files.extend(node.config.file.clone());
    files.extend(node.config.cluster.iter().flat_map(|it| it.secret_files()).cloned());
    files.extend(node.config.images.docker_config.clone().or_else(usual_docker_config));
    // Hiding a path that does not exist would cost every start a copy of the entries of /etc.
    files.extend(Some(PathBuf::from(CONFIG_DIR)).filter(|dir| dir.exists()));
    files
}
