//! The plugin's process, called by hand over its socket.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::{fs, io};

use piton_csi::controller_client::ControllerClient;
use piton_csi::identity_client::IdentityClient;
use piton_csi::node_client::NodeClient;
use piton_csi::volume_capability::{AccessMode, AccessType};
use piton_csi::*;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use tokio::task::JoinHandle;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::harness::skip;
use crate::scripted::model::{Map, NODE_ID};
use crate::scripted::{DEVICE_FILE, Kind, Role, Script};

struct Plugin {
    process: Child,
    channel: Channel,
    runtime: tokio::runtime::Runtime,
}

/// Starts a call in the background. Aborting the handle gives the call up.
macro_rules! start {
    ($plugin:expr, $client:ident . $method:ident, $request:expr) => {{
        let (mut client, request) = ($client::new($plugin.channel.clone()), $request);
        $plugin.runtime.spawn(async move { Ok(client.$method(request).await?.into_inner()) })
    }};
}

type Pending<T> = JoinHandle<Result<T, Status>>;

impl Plugin {
    fn start(script: &Script, prepare: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let endpoint = format!("unix://{}/csi.sock", script.shared.dir.display());
        let instances = script.shared.lock().lifelines.len();
        let mut command = Command::new("/proc/self/exe");
        command
            .arg("--list")
            .envs(script.environment(Role::Monolith))
            .env("CSI_ENDPOINT", &endpoint);
        prepare(&mut command);
        let process = command.spawn()?;
        script.shared.expect("a start", |state| state.lifelines.get(instances).map(drop));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let endpoint = Endpoint::try_from(endpoint).map_err(io::Error::other)?;
        let channel = runtime.block_on(endpoint.connect()).map_err(io::Error::other)?;
        Ok(Self { process, channel, runtime })
    }

    fn finish<T>(&self, call: Pending<T>) -> Result<T, Code> {
        self.runtime.block_on(call).expect("a call").map_err(|status| status.code())
    }

    fn attach(&self) -> Pending<ControllerPublishVolumeResponse> {
        let request = ControllerPublishVolumeRequest {
            volume_id: "vendor-data".into(),
            node_id: NODE_ID.into(),
            volume_capability: Some(capability(false)),
            ..Default::default()
        };
        start!(self, ControllerClient.controller_publish_volume, request)
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn capability(block: bool) -> VolumeCapability {
    let access = if block {
        AccessType::Block(Default::default())
    } else {
        AccessType::Mount(Default::default())
    };
    VolumeCapability { access_type: Some(access), access_mode: Some(AccessMode { mode: 5 }) }
}

fn script() -> (tempfile::TempDir, Script) {
    let dir = tempfile::tempdir().expect("a directory");
    let script = Script::new(dir.path());
    script.add_volume("data", Map::new());
    (dir, script)
}

fn is_attached(script: &Script) -> bool {
    script.volume("data").is_some_and(|volume| volume.attachment.is_some())
}

#[test]
fn rules_fail_calls_and_lose_replies_in_the_order_given() {
    let (_dir, script) = script();
    let plugin = Plugin::start(&script, |_| {}).unwrap();
    script.when(Kind::Attach).volume("other").always().fail(Code::Internal, "not this one");
    script.when(Kind::Attach).fail(Code::ResourceExhausted, "no slot");
    script.when(Kind::Attach).lose_reply();
    assert_eq!(plugin.finish(plugin.attach()), Err(Code::ResourceExhausted));
    assert!(!is_attached(&script));
    assert!(plugin.finish(plugin.attach()).is_err() && is_attached(&script));
    assert_eq!(plugin.finish(plugin.attach()).unwrap().publish_context["device"], "/dev/scripted1");
    assert_eq!(script.steps("data"), [Kind::Attach; 2]);

    let probe =
        || plugin.finish(start!(plugin, IdentityClient.probe, ProbeRequest {})).unwrap().ready;
    let unready = script.when(Kind::Probe).skip(1).always().say_no();
    assert_eq!([probe(), probe(), probe()], [None, Some(false), Some(false)]);
    unready.release();
    assert_eq!(probe(), None);
    assert_eq!(script.violations(), [""; 0]);
}

#[test]
fn a_second_call_during_a_held_one_is_a_violation() {
    let (_dir, script) = script();
    let plugin = Plugin::start(&script, |_| {}).unwrap();
    let hold = script.when(Kind::Attach).hold_after();
    let first = plugin.attach();
    assert!(hold.wait_until_reached().applied);
    assert_eq!(plugin.finish(plugin.attach()), Err(Code::Aborted));
    hold.release();
    plugin.finish(first).unwrap();
    assert_eq!(script.violations(), ["Attach vendor-data: Attach is still in flight"]);
    assert_eq!(script.attach_overlaps(), 1);
}

#[test]
fn a_call_that_was_given_up_may_be_retried_and_can_take_effect_late() {
    let (_dir, script) = script();
    let plugin = Plugin::start(&script, |_| {}).unwrap();
    let hold = script.when(Kind::Attach).hold_before();
    let first = plugin.attach();
    hold.wait_until_reached();
    first.abort();
    script.wait_for_call(|call| call.caller_gone());
    assert_eq!(plugin.finish(plugin.attach()), Err(Code::Aborted));
    assert!(!is_attached(&script));
    hold.release();
    assert!(script.wait_for_call(|call| call.applied).caller_gone());
    assert_eq!(script.violations(), [""; 0]);
}

#[test]
fn the_state_outlasts_a_plugin_and_a_plugin_ends_with_its_script() {
    let (_dir, script) = script();
    let plugin = Plugin::start(&script, |_| {}).unwrap();
    let attached = plugin.finish(plugin.attach()).unwrap();
    let hold = script.when(Kind::Attach).hold_before();
    let _held = plugin.attach();
    assert_eq!(hold.wait_until_reached().instance.pid, plugin.process.id());
    drop(plugin);
    script.wait_for_call(|call| call.outcome == Some(Code::Unavailable));

    let mut plugin = Plugin::start(&script, |_| {}).unwrap();
    assert_eq!(plugin.finish(plugin.attach()), Ok(attached));
    drop(script);
    assert!(plugin.process.wait().unwrap().success());
}

#[test]
fn listings_come_in_pages() {
    let (_dir, script) = script();
    script.configure(|features| features.page_size = 1);
    let plugin = Plugin::start(&script, |_| {}).unwrap();
    for name in ["one", "two"] {
        let (name, source_volume_id) = (name.into(), "vendor-data".into());
        let request = CreateSnapshotRequest { name, source_volume_id, ..Default::default() };
        plugin.finish(start!(plugin, ControllerClient.create_snapshot, request)).unwrap();
    }
    let page = |starting_token| {
        let request = ListSnapshotsRequest { starting_token, ..Default::default() };
        plugin.finish(start!(plugin, ControllerClient.list_snapshots, request)).unwrap()
    };
    let first = page(String::new());
    let second = page(first.next_token);
    assert_eq!((first.entries.len(), second.entries.len(), &*second.next_token), (1, 1, ""));
}

#[test]
fn directories_and_block_volumes_are_really_mounted() {
    let (dir, script) = script();
    script.configure(|features| (features.attach, features.stage) = (false, false));
    let ids = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let private_mounts = move || {
        let user = if ids.0 == 0 { UnshareFlags::empty() } else { UnshareFlags::NEWUSER };
        // SAFETY: the descriptor table stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS | user) }?;
        if ids.0 != 0 {
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("0 {} 1", ids.0))?;
            fs::write("/proc/self/gid_map", format!("0 {} 1", ids.1))?;
        }
        Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
    };
    let started = Plugin::start(&script, |command| {
        // SAFETY: the child only makes system calls and allocates, which libc allows after a fork.
        unsafe { command.pre_exec(private_mounts) };
    });
    let plugin = match started {
        Ok(plugin) => plugin,
        Err(error) => return skip(&format!("needs root or user namespaces: {error}")),
    };
    let target = |name| format!("{}/{name}", dir.path().display());
    let seen = |name| PathBuf::from(format!("/proc/{}/root{}", plugin.process.id(), target(name)));
    let targets = [("writer", false, false), ("reader", false, true), ("disk", true, false)];
    for (name, block, readonly) in targets {
        let request = NodePublishVolumeRequest {
            volume_id: "vendor-data".into(),
            target_path: target(name),
            volume_capability: Some(capability(block)),
            readonly,
            ..Default::default()
        };
        plugin.finish(start!(plugin, NodeClient.node_publish_volume, request)).unwrap();
    }
    fs::write(seen("writer/file"), "text").unwrap();
    fs::write(seen("disk"), "blocks").unwrap();
    assert_eq!(
        fs::write(seen("reader/file"), "").unwrap_err().kind(),
        io::ErrorKind::ReadOnlyFilesystem
    );
    assert_eq!(fs::read(script.data_dir("data").join("file")).unwrap(), b"text");
    assert_eq!(fs::read(script.data_dir("data").join(DEVICE_FILE)).unwrap(), b"blocks");
    for (name, ..) in targets {
        let request = NodeUnpublishVolumeRequest {
            volume_id: "vendor-data".into(),
            target_path: target(name),
        };
        plugin.finish(start!(plugin, NodeClient.node_unpublish_volume, request)).unwrap();
        assert!(!seen(name).exists());
    }
    script.wait_until_clean();
}
