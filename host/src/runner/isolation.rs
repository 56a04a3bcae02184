//! The root, mounts and privileges of an isolated task.

use std::path::{Path, PathBuf};

use super::policy::within_alloc;
use crate::driver::{Isolation, Mount, Privileges, Root};
use crate::hook::{Outputs, TaskScope};
use crate::image::Image;
use crate::spec::job::{Bind, Propagation, Task, check_destination};

pub fn isolation(
    task: &TaskScope,
    spec: &Task,
    image: Option<&Image>,
    outputs: Outputs,
) -> Result<Isolation, String> {
    let (alloc_dir, container) = (&task.alloc.dir, spec.config.container.as_ref());
    let dir = alloc_dir.task(&spec.name);
    let whole = |source: PathBuf, destination: PathBuf| Mount {
        source,
        subpath: PathBuf::new(),
        destination,
        read_only: false,
        propagation: Propagation::Private,
    };
    // An image has a /tmp of its own.
    let own = ["local", "secrets"].into_iter().chain(image.is_none().then_some("tmp"));
    // As subpaths, since a container that binds the task's directory can put symlinks there.
    let own = own.map(|name| Mount {
        subpath: name.into(),
        ..whole(dir.root().into(), Path::new("/").join(name))
    });
    let mut mounts: Vec<_> = own.chain([whole(alloc_dir.shared(), "/alloc".into())]).collect();
    for device in container.iter().flat_map(|it| &it.devices) {
        mounts.push(whole(
            device.host_path.clone().into(),
            check_destination(&device.container_path)?,
        ));
    }
    for Bind { source, target, read_only, propagation } in container.iter().flat_map(|it| &it.binds)
    {
        let (source, subpath) = match within_alloc(spec, source) {
            Some((entry, subpath)) => (alloc_dir.root().join(entry), subpath),
            None => (dir.root().join(source), PathBuf::new()),
        };
        let (read_only, propagation) = (*read_only, *propagation);
        mounts.push(Mount {
            subpath,
            read_only,
            propagation,
            ..whole(source, check_destination(target)?)
        });
    }
    mounts.extend(outputs.mounts.into_values().map(|(_, mount)| mount));
    // A mount must come before those inside it. Of two on one path, the later stays on top.
    mounts.sort_by(|one, other| one.destination.cmp(&other.destination));
    let (add, drop) = (spec.config.cap_add.clone(), spec.config.cap_drop.clone());
    let privileged = container.is_some_and(|it| it.privileged);
    Ok(Isolation {
        root: image.map_or(Root::HostSystem, |image| Root::Layers(image.layers())),
        read_only_root: container.is_some_and(|it| it.readonly_rootfs),
        mounts,
        privileges: if privileged { Privileges::Full } else { Privileges::Default { add, drop } },
    })
}
