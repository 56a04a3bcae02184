//! `storage`: the snapshots and volumes that a hook makes for its allocation's group.

use std::sync::Arc;

use piton_os::sync::{blocking, uninterrupted};
use piton_parser::{SourceFile, parse_volume};
use piton_spec::hook::GrantForm;
use piton_spec::id::VolumeKey;
use piton_spec::volume::VolumeSpec;
use piton_volumes::{Caller, HookStorage, VolumeError};
use serde_json::{Map, Value, json};
use wasmtime::component::Linker;

use super::{Capability, bindings};
use crate::call::{HookCall, Reply, try_later};
use crate::grant::Grant;
use crate::subject::AllocScope;
use crate::tape::wire::record;
use crate::types::Error;

const SNAPSHOTS: Grant = Grant {
    name: "snapshots",
    form: GrantForm::Flag,
    allows: "take or delete snapshots",
    needed: "to snapshot the group's volumes",
    imports: &[("piton:hook/storage", &["create-snapshot", "snapshots", "delete-snapshot"])],
};

const CREATE_VOLUMES: Grant = Grant {
    name: "create_volumes",
    form: GrantForm::Names { example: "PLUGIN", check: |_| Ok(()) },
    allows: "create volumes with that plugin",
    needed: "for each plugin that it creates volumes with",
    imports: &[("piton:hook/storage", &["create-volume"])],
};

/// What a hook may say of a new volume. The others could name storage that is not its own.
const SETTINGS: [&str; 4] = ["plugin_id", "capacity_min", "capacity_max", "parameters"];
const MAX_NAME_BYTES: usize = 256;

bindings! {
    storage = "import piton:hook/storage@1.0.0;",
    imports: { default: async | trappable },
    with: { "piton:hook/types": crate::types::wit },
}

record!(wit::Snapshot { name, id });
record!(wit::User { allocation, read_only, leaving });

pub struct Storage;

impl Capability for Storage {
    fn grants(&self) -> &'static [Grant] {
        &[SNAPSHOTS, CREATE_VOLUMES]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

/// One of the group's CSI volumes, and the way to its plugin.
struct Target {
    storage: HookStorage,
    alloc: Arc<AllocScope>,
    key: VolumeKey,
}

fn target(call: &mut HookCall, label: &str) -> Result<Target, Error> {
    if let Some(placer) = call.services.other_placer {
        return call.refuse(format_args!(
            "{placer} owns the volumes and their claims, so no hook can make any"
        ));
    }
    let alloc = call.alloc()?;
    let Some(credentials) = call.request.nested.clone() else {
        return call.refuse("the volume is locked at this point");
    };
    let group = alloc.group();
    let Some(key) = group.volumes.get(label).and_then(|it| group.job.header.csi_volume(it)) else {
        return call.refuse(format_args!("the group has no CSI volume {label:?}"));
    };
    let (catalog, hook) = (call.services.catalog.clone(), call.hook.name.clone());
    let caller = Caller { credentials, spans: call.spans.clone() };
    Ok(Target { storage: HookStorage { catalog, hook, caller }, alloc, key })
}

fn snapshot_target(call: &mut HookCall, label: &str, name: &str) -> Result<Target, Error> {
    call.require(&SNAPSHOTS)?;
    if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return call.refuse(format_args!(
            "a snapshot's name has at most {MAX_NAME_BYTES} bytes, and no control character"
        ));
    }
    call.check_storable(name.as_bytes())?;
    target(call, label)
}

/// Runs a change to its end, whatever becomes of the call.
async fn change<T: Send + 'static>(
    call: &mut HookCall,
    work: impl Future<Output = Result<T, VolumeError>> + Send + 'static,
) -> Result<T, Error> {
    uninterrupted(work).await.or_else(|error| match error {
        VolumeError::Refused(why) | VolumeError::NotFound(why) => call.refuse(why),
        VolumeError::Busy(why, wake) => {
            call.wake_on(wake);
            Err(try_later(why))
        }
        VolumeError::Store(_) | VolumeError::Io(_) => Err(try_later(error)),
        VolumeError::Plugin { .. } if error.leaves_doubt() => {
            Err(Error::Recoverable(error.to_string()))
        }
        VolumeError::Plugin { message, .. } => Err(Error::Failed(message)),
    })
}

/// Reads the settings as a volume file, with the id and the modes that the group asks for.
fn volume_spec(target: &Target, label: &str, settings: &str) -> Result<VolumeSpec, String> {
    let file = serde_json::from_str::<Map<_, Value>>(settings).ok();
    let file = file.filter(|file| file.keys().all(|name| SETTINGS.contains(&name.as_str())));
    let mut file = file.ok_or_else(|| {
        format!("a volume's settings are a JSON object of {}", SETTINGS.join(", "))
    })?;
    let group = target.alloc.group();
    let modes = group.volumes.get(label).and_then(|it| it.csi.as_ref()).map(
        |csi| json!({ "access_mode": csi.access_mode, "attachment_mode": csi.attachment_mode }),
    );
    file.extend(
        [("type", json!("csi")), ("id", json!(target.key.id)), ("capability", json!(modes))]
            .map(|(name, it)| (name.into(), it)),
    );
    let parsed =
        parse_volume(&SourceFile::new("", Value::from(file).to_string()), &target.key.namespace);
    parsed.map(|it| it.value).map_err(|error| format!("{}; {}", error.cause, error.fix))
}

async fn create_volume(call: &mut HookCall, label: String, settings: String) -> Result<(), Error> {
    let target = target(call, &label)?;
    call.check_storable(settings.as_bytes())?;
    let (given_label, given) = (label.clone(), settings.clone());
    let (spec, target) =
        blocking(move || (volume_spec(&target, &given_label, &given), target)).await;
    let spec = spec.or_else(|why| call.refuse(why))?;
    let is_it = |entry: &str| entry == &*spec.plugin_id;
    CREATE_VOLUMES
        .check_entry(call.grants(), &spec.plugin_id, is_it)
        .or_else(|why| call.refuse(why))?;
    let Target { storage, alloc, .. } = target;
    let exchange =
        call.tape.begin("storage.create-volume", &[("label", &label), ("settings", &settings)]);
    let create = async move { storage.create_volume(spec, || !alloc.live.condition().ended).await };
    exchange.or(change(call, create)).await
}

/// It needs no grant, so that a hook which has lost its own can still clean up.
async fn delete_volume(call: &mut HookCall, label: &str) -> Result<(), Error> {
    let Target { storage, key, .. } = target(call, label)?;
    let exchange = call.tape.begin("storage.delete-volume", &[("label", &label)]);
    exchange.or(change(call, async move { storage.delete_volume(&key).await })).await
}

async fn create_snapshot(call: &mut HookCall, label: &str, name: String) -> Result<String, Error> {
    let Target { storage, key, .. } = snapshot_target(call, label, &name)?;
    let exchange =
        call.tape.begin("storage.create-snapshot", &[("label", &label), ("name", &name)]);
    exchange.or(change(call, async move { storage.create_snapshot(&key, &name).await })).await
}

async fn delete_snapshot(call: &mut HookCall, label: &str, name: String) -> Result<(), Error> {
    let Target { storage, key, .. } = snapshot_target(call, label, &name)?;
    let exchange =
        call.tape.begin("storage.delete-snapshot", &[("label", &label), ("name", &name)]);
    exchange.or(change(call, async move { storage.delete_snapshot(&key, &name).await })).await
}

impl wit::Host for HookCall {
    async fn users(&mut self, label: String) -> Reply<Vec<wit::User>> {
        Ok(target(self, &label).map(|Target { storage, alloc, key }| {
            let catalog = storage.catalog;
            self.wake_on([catalog.next_change()]);
            let volume = catalog.get(&key);
            let others =
                volume.iter().flat_map(|it| &it.claims).filter(|claim| claim.alloc != alloc.id);
            let users = others.map(|claim| wit::User {
                allocation: claim.alloc.to_string(),
                read_only: claim.read_only,
                leaving: catalog.is_leaving(&claim.alloc),
            });
            self.tape.fact("storage.users", &[("label", &label)], users.collect())
        }))
    }

    async fn create_snapshot(&mut self, label: String, name: String) -> Reply<String> {
        Ok(create_snapshot(self, &label, name).await)
    }

    async fn snapshots(&mut self, label: String) -> Reply<Vec<wit::Snapshot>> {
        Ok(snapshot_target(self, &label, "").map(|Target { storage, key, .. }| {
            let snapshots = storage
                .snapshots(&key)
                .into_iter()
                .map(|it| wit::Snapshot { name: it.name, id: it.id });
            self.tape.fact("storage.snapshots", &[("label", &label)], snapshots.collect())
        }))
    }

    async fn delete_snapshot(&mut self, label: String, name: String) -> Reply<()> {
        Ok(delete_snapshot(self, &label, name).await)
    }

    async fn create_volume(&mut self, label: String, settings: String) -> Reply<()> {
        Ok(create_volume(self, label, settings).await)
    }

    async fn delete_volume(&mut self, label: String) -> Reply<()> {
        Ok(delete_volume(self, &label).await)
    }
}
