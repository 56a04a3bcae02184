//! Runs the plugin as the helper process that it is in use, and calls it over its socket.

mod formats;
mod mounts;
mod process;
mod volumes;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use piton_csi::controller_client::ControllerClient;
use piton_csi::node_client::NodeClient;
use piton_csi::volume_capability::access_mode::Mode;
use piton_csi::volume_capability::{AccessMode, AccessType, MountVolume};
use piton_csi::*;
use piton_os::short_socket_path;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use super::HELPER_NAME;
use super::id::{Id, Kind};
use super::store::Store;

/// Makes one call, and gives its response or its status.
macro_rules! call {
    ($rig:expr, $client:ident . $method:ident, $request:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut client = $client::new($rig.channel.clone());
        #[allow(clippy::needless_update, reason = "some requests set every field")]
        let request = $request { $($field $(: $value)?,)* ..Default::default() };
        $rig.runtime.block_on(client.$method(request)).map(tonic::Response::into_inner)
    }};
}
use call;

struct Rig {
    process: Child,
    channel: Channel,
    runtime: tokio::runtime::Runtime,
    dir: PathBuf,
}

fn command(dir: &Path) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(HELPER_NAME).arg("--root").arg(dir.join("root"));
    command.env("CSI_ENDPOINT", format!("unix://{}/csi.sock", dir.display()));
    command
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn code<T: std::fmt::Debug>(result: Result<T, Status>) -> Code {
    result.unwrap_err().code()
}

fn capability(mode: Mode, flags: &[&str]) -> VolumeCapability {
    let mount_flags = flags.iter().map(ToString::to_string).collect();
    VolumeCapability {
        access_type: Some(AccessType::Mount(MountVolume { mount_flags, ..Default::default() })),
        access_mode: Some(AccessMode { mode: mode.into() }),
    }
}

fn shared() -> VolumeCapability {
    capability(Mode::MultiNodeMultiWriter, &[])
}

fn at_least(required_bytes: i64) -> Option<CapacityRange> {
    Some(CapacityRange { required_bytes, limit_bytes: 0 })
}

impl Rig {
    fn start(dir: &Path) -> Self {
        Self::start_with(dir, command(dir))
    }

    fn start_with(dir: &Path, mut command: Command) -> Self {
        let process = command.spawn().unwrap();
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let socket = short_socket_path(&dir.join("csi.sock")).unwrap();
        let endpoint = Endpoint::try_from(format!("unix://{}", socket.display())).unwrap();
        let channel = eventually(|| runtime.block_on(endpoint.connect()).ok());
        Self { process, channel, runtime, dir: dir.to_owned() }
    }

    fn path(&self, name: &str) -> String {
        self.dir.join(name).to_str().unwrap().to_owned()
    }

    fn store(&self) -> Store {
        Store::open(&self.dir.join("root")).unwrap()
    }

    fn data(&self, id: &str) -> PathBuf {
        self.store().dir(&Id::parse(Kind::Volume, id).unwrap()).join("data")
    }

    fn create_with(
        &self,
        name: &str,
        change: impl FnOnce(&mut CreateVolumeRequest),
    ) -> Result<Volume, Status> {
        let mut request = CreateVolumeRequest {
            name: name.into(),
            volume_capabilities: vec![shared()],
            ..Default::default()
        };
        change(&mut request);
        let mut client = ControllerClient::new(self.channel.clone());
        Ok(self.runtime.block_on(client.create_volume(request))?.into_inner().volume.unwrap())
    }

    fn create(&self, name: &str) -> String {
        self.create_with(name, |_| {}).unwrap().volume_id
    }

    fn delete(&self, id: &str) -> Result<DeleteVolumeResponse, Status> {
        call!(self, ControllerClient.delete_volume, DeleteVolumeRequest { volume_id: id.into() })
    }

    fn snapshot(&self, name: &str, id: &str) -> Result<Snapshot, Status> {
        let response = call!(
            self,
            ControllerClient.create_snapshot,
            CreateSnapshotRequest { name: name.into(), source_volume_id: id.into() }
        );
        Ok(response?.snapshot.unwrap())
    }

    fn attach(&self, id: &str, readonly: bool) -> Result<ControllerPublishVolumeResponse, Status> {
        call!(
            self,
            ControllerClient.controller_publish_volume,
            ControllerPublishVolumeRequest {
                volume_id: id.into(),
                node_id: "local".into(),
                volume_capability: Some(shared()),
                readonly,
            }
        )
    }

    fn detach(&self, id: &str) -> Result<ControllerUnpublishVolumeResponse, Status> {
        call!(
            self,
            ControllerClient.controller_unpublish_volume,
            ControllerUnpublishVolumeRequest { volume_id: id.into(), node_id: "local".into() }
        )
    }

    fn stage(&self, id: &str) -> Result<NodeStageVolumeResponse, Status> {
        std::fs::create_dir_all(self.path(id)).unwrap();
        call!(
            self,
            NodeClient.node_stage_volume,
            NodeStageVolumeRequest {
                volume_id: id.into(),
                staging_target_path: self.path(id),
                volume_capability: Some(shared()),
            }
        )
    }

    fn unstage(&self, id: &str) -> Result<NodeUnstageVolumeResponse, Status> {
        call!(
            self,
            NodeClient.node_unstage_volume,
            NodeUnstageVolumeRequest { volume_id: id.into(), staging_target_path: self.path(id) }
        )
    }

    fn publish(
        &self,
        id: &str,
        target: &str,
        capability: VolumeCapability,
        readonly: bool,
    ) -> Result<NodePublishVolumeResponse, Status> {
        call!(
            self,
            NodeClient.node_publish_volume,
            NodePublishVolumeRequest {
                volume_id: id.into(),
                staging_target_path: self.path(id),
                target_path: self.path(target),
                volume_capability: Some(capability),
                readonly,
            }
        )
    }

    fn unpublish(&self, id: &str, target: &str) -> Result<NodeUnpublishVolumeResponse, Status> {
        call!(
            self,
            NodeClient.node_unpublish_volume,
            NodeUnpublishVolumeRequest { volume_id: id.into(), target_path: self.path(target) }
        )
    }

    fn staged(&self, name: &str) -> String {
        let id = self.create(name);
        self.attach(&id, false).unwrap();
        self.stage(&id).unwrap();
        id
    }
}

impl Drop for Rig {
    /// Sends SIGKILL.
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
