//! `spec`: a job as its file describes it.

use std::sync::Arc;

use piton_spec::job::{CsiPlugin, Job, Propagation, Template, VolumeMount, VolumeRequest};
use piton_spec::volume::AttachmentMode;
use wasmtime::component::{Linker, Resource};

use super::{Capability, bindings, getters};
use crate::call::HookCall;
use crate::document::millis;
use crate::refs::{GroupRef, TaskRef, merged_meta};
use crate::types::Pairs;

bindings! {
    spec = "import piton:hook/spec@1.0.0;",
    imports: { default: trappable },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/spec.job": super::JobRef,
        "piton:hook/spec.group": crate::refs::GroupRef,
        "piton:hook/spec.volume-request": super::LabelledRequest,
        "piton:hook/spec.task-spec": crate::refs::TaskRef,
        "piton:hook/spec.volume-mount": piton_spec::job::VolumeMount,
        "piton:hook/spec.csi-plugin": piton_spec::job::CsiPlugin,
        "piton:hook/spec.template": super::TemplateRef,
    },
}

pub struct Spec;

impl Capability for Spec {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

pub type JobRef = Arc<Job>;

pub struct LabelledRequest {
    label: String,
    request: VolumeRequest,
}

/// By index, since a template's text can be large and a guest can hold many handles.
pub struct TemplateRef(TaskRef, usize);

impl std::ops::Deref for TemplateRef {
    type Target = Template;

    fn deref(&self) -> &Template {
        &self.0.templates[self.1]
    }
}

impl wit::Host for HookCall {}

impl wit::HostJob for HookCall {
    getters!(JobRef, |job| {
        id -> String = job.header.id.written().into();
        name -> String = job.header.name.clone();
        namespace -> String = job.header.namespace.to_string();
        kind -> String = job.header.kind.to_string();
        meta -> Pairs = Vec::from_iter(job.header.meta.clone());
    });

    fn groups(&mut self, job: Resource<JobRef>) -> wasmtime::Result<Vec<Resource<GroupRef>>> {
        let job = self.table.get(&job)?.clone();
        self.hand_over_all(GroupRef::all(&job))
    }
}

impl wit::HostGroup for HookCall {
    getters!(GroupRef, |group| {
        name -> String = group.name.to_string();
        count -> u32 = group.count;
        meta -> Pairs = Vec::from_iter(merged_meta(&group.job, group, None));
    });

    fn volumes(
        &mut self,
        group: Resource<GroupRef>,
    ) -> wasmtime::Result<Vec<Resource<LabelledRequest>>> {
        let mut volumes: Vec<_> = self.table.get(&group)?.volumes.clone().into_iter().collect();
        volumes.sort_by(|(_, one), (_, other)| one.source.cmp(&other.source));
        let labelled = |(label, request)| LabelledRequest { label, request };
        self.hand_over_all(volumes.into_iter().map(labelled))
    }

    fn tasks(&mut self, group: Resource<GroupRef>) -> wasmtime::Result<Vec<Resource<TaskRef>>> {
        let tasks = self.table.get(&group)?.task_refs();
        self.hand_over_all(tasks)
    }
}

impl wit::HostVolumeRequest for HookCall {
    getters!(LabelledRequest, |it| {
        label -> String = it.label.clone();
        kind -> String = if it.request.csi.is_some() { "csi" } else { "host" }.into();
        source -> String = it.request.source.clone();
        read_only -> bool = it.request.read_only;
        block_device -> bool =
            it.request.csi.as_ref().is_some_and(|csi| csi.attachment_mode == AttachmentMode::BlockDevice);
    });
}

impl wit::HostTaskSpec for HookCall {
    getters!(TaskRef, |task| {
        name -> String = task.name.to_string();
        driver -> String = task.driver.to_string();
        user -> Option<String> = task.user.clone();
        meta -> Pairs = Vec::from_iter(task.merged_meta());
        command -> Option<String> = task.config.command.clone();
        args -> Vec<String> = task.config.args.clone();
        image -> Option<String> = task.config.container.as_ref().map(|it| it.image.clone());
        privileged -> bool = task.config.asks_for_privileges();
        render_templates -> bool = task.restart.render_templates;
        bind_sources -> Vec<String> =
            task.config.container.iter().flat_map(|it| &it.binds).map(|it| it.source.clone()).collect();
    });

    fn volume_mounts(
        &mut self,
        task: Resource<TaskRef>,
    ) -> wasmtime::Result<Vec<Resource<VolumeMount>>> {
        let mounts = self.table.get(&task)?.volume_mounts.clone();
        self.hand_over_all(mounts)
    }

    fn csi_plugin(
        &mut self,
        task: Resource<TaskRef>,
    ) -> wasmtime::Result<Option<Resource<CsiPlugin>>> {
        let plugin = self.table.get(&task)?.csi_plugin.clone();
        Ok(self.hand_over_all(plugin)?.pop())
    }

    fn templates(
        &mut self,
        task: Resource<TaskRef>,
    ) -> wasmtime::Result<Vec<Resource<TemplateRef>>> {
        let task = self.table.get(&task)?.clone();
        self.hand_over_all((0..task.templates.len()).map(|at| TemplateRef(task.clone(), at)))
    }
}

impl wit::HostVolumeMount for HookCall {
    getters!(VolumeMount, |mount| {
        volume -> String = mount.volume.clone();
        destination -> String = mount.destination.clone();
        read_only -> bool = mount.read_only;
        propagation -> wit::Propagation = match mount.propagation {
            Propagation::Private => wit::Propagation::Private,
            Propagation::HostToTask => wit::Propagation::HostToTask,
            Propagation::Bidirectional => wit::Propagation::Bidirectional,
        };
    });
}

impl wit::HostCsiPlugin for HookCall {
    getters!(CsiPlugin, |plugin| {
        id -> String = plugin.id.clone();
        kind -> String = plugin.kind.to_string();
        mount_dir -> String = plugin.mount_dir.clone();
        stage_publish_base_dir -> String = plugin.stage_publish_base_dir.clone();
        health_timeout_ms -> u64 = millis(plugin.health_timeout);
    });
}

impl wit::HostTemplate for HookCall {
    getters!(TemplateRef, |template| {
        data -> Option<String> = template.data.as_deref().map(Into::into);
        source -> Option<String> = template.source.clone();
        destination -> String = template.destination.clone();
        env -> bool = template.env;
        perms -> u32 = template.perms;
        uid -> Option<u32> = template.uid;
        gid -> Option<u32> = template.gid;
        delimiters -> (String, String) =
            (template.left_delimiter.clone(), template.right_delimiter.clone());
        error_on_missing_key -> bool = template.error_on_missing_key;
    });
}
