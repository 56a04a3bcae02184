//! What the agent's config lets a task ask for.

use std::path::{Component, Path, PathBuf};

use crate::driver;
use crate::spec::config::TaskPolicy;
use crate::spec::job::{DriverKind, Task};

/// Refuses a task that asks for more than the agent's config allows.
pub fn check_policy(task: &Task, policy: &TaskPolicy) -> Result<(), String> {
    let refuse = |what: &str, setting: &str| {
        Err(format!(
            "task {:?} {what}; to allow that, set in the agent's config: tasks {{ {setting} = true }}",
            &*task.name
        ))
    };
    let container = task.config.container.as_ref();
    let privileged = container.is_some_and(|it| it.privileged || !it.devices.is_empty())
        || task.config.cap_add.iter().any(|name| !driver::is_default_capability(name));
    let binds_host = container
        .iter()
        .flat_map(|it| &it.binds)
        .any(|bind| !bind.source.starts_with("${") && within_alloc(task, &bind.source).is_none());
    if task.driver == DriverKind::RawExec && !policy.allow_raw_exec && !task.config.bundled {
        refuse("uses the raw_exec driver, which is turned off", "allow_raw_exec")
    } else if privileged && !policy.allow_privileged {
        refuse("is privileged, or asks for devices or more capabilities", "allow_privileged")
    } else if binds_host && !policy.allow_host_binds {
        refuse("mounts a path from outside its allocation", "allow_host_binds")
    } else {
        Ok(())
    }
}

/// The entry of the allocation's directory that a bind's source lies in, and the path beneath that.
/// The directory itself does not count: a task that had it could redirect every path in there.
pub fn within_alloc(task: &Task, source: &str) -> Option<(PathBuf, PathBuf)> {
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
