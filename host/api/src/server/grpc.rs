//! The service of `proto/piton.proto`. Each call unpacks its request for one method of [`Agent`].

use std::collections::BTreeMap;
use std::future::ready;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use piton_parser::{JobInputs, SourceFile};
use tonic::{Request, Response, Status, Streaming};

use super::exec;
use super::status::status;
use crate::proto::api::*;
use crate::{
    Agent, CaptureOptions, Dispatch, Error, JobSource, LogChunk, LogOptions, SnapshotOptions,
};

const DETACH_RISK: &str = "detaching frees a claim even if the plugin does not confirm that the \
    volume is unmounted and detached. The storage may stay attached to this machine, writes that \
    were not flushed may be lost, and a second user could then corrupt it. A release resumes by \
    itself once its plugin works, so look at `piton volume status` first. To accept the risk, add \
    --force";

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn reply<T>(result: Result<T, Error>) -> Reply<T> {
    result.map(Response::new).map_err(status)
}

fn done(result: Result<(), Error>) -> Reply<Empty> {
    reply(result.map(|()| Empty {}))
}

fn replies<T>(stream: impl Stream<Item = Result<T, Error>> + Send + 'static) -> Reply<Replies<T>> {
    Ok(Response::new(stream.map_err(status).boxed()))
}

fn source(File { name, text }: File) -> SourceFile {
    SourceFile::new(if name.is_empty() { "<file>".into() } else { name }, text)
}

fn job_source(
    SubmitJobRequest { file, env_vars, var_files, vars, files, .. }: SubmitJobRequest,
) -> JobSource {
    let inputs = JobInputs {
        vars: vars.into_iter().collect(),
        var_files: var_files.into_iter().map(source).collect(),
        env_vars: env_vars.into_iter().collect(),
        files,
        ..JobInputs::default()
    };
    JobSource { file: source(file.unwrap_or_default()), inputs }
}

fn with_secrets(secrets: BTreeMap<String, String>) -> SnapshotOptions {
    secrets.into_iter().fold(SnapshotOptions::new(), |it, (name, value)| it.secret(name, value))
}

/// In a request, the empty string stands for "none".
fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

#[tonic::async_trait]
impl agent_server::Agent for Agent {
    type WatchJobStream = Replies<Job>;
    type ReadLogsStream = Replies<LogsResponse>;
    type ExecStream = Replies<ExecResponse>;
    type StreamEventsStream = Replies<Event>;

    async fn submit_job(&self, request: Request<SubmitJobRequest>) -> Reply<SubmitJobResponse> {
        let agent = self.in_namespace(&request.get_ref().namespace);
        reply(agent.submit(job_source(request.into_inner())).await)
    }

    async fn validate_job(&self, request: Request<SubmitJobRequest>) -> Reply<ValidateJobResponse> {
        let agent = self.in_namespace(&request.get_ref().namespace);
        reply(agent.validate(job_source(request.into_inner())).await)
    }

    async fn stop_job(&self, request: Request<StopJobRequest>) -> Reply<Empty> {
        let StopJobRequest { namespace, id, purge, force } = request.into_inner();
        done(self.in_namespace(&namespace).stop_job_with(&id, purge, force).await)
    }

    async fn list_jobs(&self, request: Request<ListRequest>) -> Reply<JobList> {
        reply(Ok(JobList { jobs: self.in_namespace(&request.get_ref().namespace).jobs() }))
    }

    async fn get_job(&self, request: Request<Ref>) -> Reply<Job> {
        let Ref { namespace, id } = request.into_inner();
        reply(self.in_namespace(&namespace).explain_job(&id).await)
    }

    async fn watch_job(&self, request: Request<Ref>) -> Reply<Replies<Job>> {
        let Ref { namespace, id } = request.into_inner();
        replies(self.in_namespace(&namespace).watch_job(&id))
    }

    async fn plan_job(&self, request: Request<SubmitJobRequest>) -> Reply<JobPlan> {
        let agent = self.in_namespace(&request.get_ref().namespace);
        reply(agent.plan(job_source(request.into_inner())).await)
    }

    async fn get_job_versions(&self, request: Request<Ref>) -> Reply<JobVersionList> {
        let Ref { namespace, id } = request.into_inner();
        reply(
            self.in_namespace(&namespace)
                .job_versions(&id)
                .map(|versions| JobVersionList { versions }),
        )
    }

    async fn revert_job(&self, request: Request<RevertJobRequest>) -> Reply<SubmitJobResponse> {
        let RevertJobRequest { namespace, id, version } = request.into_inner();
        reply(self.in_namespace(&namespace).revert_job(&id, version).await)
    }

    async fn promote_deployment(&self, request: Request<DeploymentRequest>) -> Reply<Empty> {
        let DeploymentRequest { namespace, job_id, deployment_id, groups } = request.into_inner();
        let groups: Vec<_> = groups.iter().map(String::as_str).collect();
        done(
            self.in_namespace(&namespace)
                .promote_deployment(&job_id, given(&deployment_id), &groups)
                .await,
        )
    }

    async fn fail_deployment(&self, request: Request<DeploymentRequest>) -> Reply<Empty> {
        let DeploymentRequest { namespace, job_id, deployment_id, .. } = request.into_inner();
        done(self.in_namespace(&namespace).fail_deployment(&job_id, given(&deployment_id)).await)
    }

    async fn dispatch_job(&self, request: Request<DispatchJobRequest>) -> Reply<LaunchedJob> {
        let it = request.into_inner();
        let (idempotency_token, id_prefix) = (
            given(&it.idempotency_token).map(Into::into),
            given(&it.id_prefix_template).map(Into::into),
        );
        let dispatch =
            Dispatch { meta: it.meta, payload: it.payload, idempotency_token, id_prefix };
        reply(self.in_namespace(&it.namespace).dispatch_job(&it.id, dispatch).await)
    }

    async fn force_launch(&self, request: Request<Ref>) -> Reply<LaunchedJob> {
        let Ref { namespace, id } = request.into_inner();
        reply(self.in_namespace(&namespace).force_launch(&id).await)
    }

    async fn stop_allocation(&self, request: Request<AllocationRef>) -> Reply<Empty> {
        done(self.stop_allocation(&request.get_ref().id).await)
    }

    async fn list_usage(&self, request: Request<ListRequest>) -> Reply<UsageList> {
        reply(Ok(UsageList {
            tasks: self.in_namespace(&request.get_ref().namespace).usage().await,
        }))
    }

    async fn restore_snapshot(
        &self,
        request: Request<RestoreSnapshotRequest>,
    ) -> Reply<VolumeResponse> {
        let RestoreSnapshotRequest { namespace, snapshot, volume_id, like_volume_id } =
            request.into_inner();
        reply(
            self.in_namespace(&namespace)
                .restore_snapshot(&snapshot, &volume_id, given(&like_volume_id))
                .await,
        )
    }

    async fn list_allocations(&self, request: Request<ListRequest>) -> Reply<AllocationList> {
        let allocations = self.in_namespace(&request.get_ref().namespace).allocations();
        reply(Ok(AllocationList { allocations }))
    }

    async fn get_allocation(&self, request: Request<AllocationRef>) -> Reply<Allocation> {
        reply(self.explain_allocation(&request.get_ref().id).await)
    }

    async fn get_resources(&self, request: Request<AllocationRef>) -> Reply<Resources> {
        reply(self.allocation_resources(&request.get_ref().id))
    }

    async fn get_trace(&self, request: Request<AllocationRef>) -> Reply<Trace> {
        reply(self.trace(&request.get_ref().id).map(|spans| Trace { spans }))
    }

    async fn read_logs(&self, request: Request<LogsRequest>) -> Reply<Replies<LogsResponse>> {
        let LogsRequest { alloc_id, task, stderr, follow, tail_lines, from } = request.into_inner();
        let options = if stderr { LogOptions::stderr() } else { LogOptions::stdout() };
        let options = if follow { options.follow() } else { options };
        let options = match (given(&from), tail_lines) {
            (Some(_), Some(_)) => {
                return Err(Status::invalid_argument(
                    "give a position or a number of lines, not both",
                ));
            }
            (Some(position), None) => options.from(position.parse().map_err(status)?),
            (None, Some(lines)) => options.last_lines(lines.into()),
            (None, None) => options,
        };
        let chunks = self.logs(&alloc_id, &task, options).map_err(status)?;
        replies(chunks.map_ok(|LogChunk { data, position, gap }| LogsResponse {
            data,
            gap,
            position: position.into(),
        }))
    }

    async fn exec(&self, request: Request<Streaming<ExecRequest>>) -> Reply<Replies<ExecResponse>> {
        replies(exec::start(self, request.into_inner()).await?)
    }

    async fn signal(&self, request: Request<SignalRequest>) -> Reply<Empty> {
        let SignalRequest { alloc_id, task, signal } = request.into_inner();
        done(self.signal_allocation(&alloc_id, &task, &signal).await)
    }

    async fn restart(&self, request: Request<RestartRequest>) -> Reply<Empty> {
        let RestartRequest { alloc_id, task } = request.into_inner();
        done(self.restart_allocation(&alloc_id, &task))
    }

    async fn create_volume(&self, request: Request<VolumeRequest>) -> Reply<VolumeResponse> {
        let VolumeRequest { file, namespace } = request.into_inner();
        reply(self.in_namespace(&namespace).create_from(source(file.unwrap_or_default())).await)
    }

    async fn register_volume(&self, request: Request<VolumeRequest>) -> Reply<VolumeResponse> {
        let VolumeRequest { file, namespace } = request.into_inner();
        reply(self.in_namespace(&namespace).register_from(source(file.unwrap_or_default())).await)
    }

    async fn deregister_volume(&self, request: Request<Ref>) -> Reply<Empty> {
        let Ref { namespace, id } = request.into_inner();
        done(self.in_namespace(&namespace).deregister_volume(&id).await)
    }

    async fn delete_volume(&self, request: Request<Ref>) -> Reply<Empty> {
        let Ref { namespace, id } = request.into_inner();
        done(self.in_namespace(&namespace).delete_volume(&id).await)
    }

    async fn detach_volume(
        &self,
        request: Request<DetachVolumeRequest>,
    ) -> Reply<DetachVolumeResponse> {
        let DetachVolumeRequest { namespace, id, alloc_id, force } = request.into_inner();
        let agent = self.in_namespace(&namespace);
        if !force {
            agent.claimant(&id, given(&alloc_id)).map_err(status)?;
            return Err(Status::failed_precondition(DETACH_RISK));
        }
        let unconfirmed = agent.force_detach_volume(&id, given(&alloc_id)).await;
        reply(unconfirmed.map(|unconfirmed| DetachVolumeResponse { unconfirmed }))
    }

    async fn list_volumes(&self, request: Request<ListRequest>) -> Reply<VolumeList> {
        reply(Ok(VolumeList { volumes: self.in_namespace(&request.get_ref().namespace).volumes() }))
    }

    async fn get_volume(&self, request: Request<Ref>) -> Reply<Volume> {
        let Ref { namespace, id } = request.into_inner();
        reply(self.in_namespace(&namespace).volume(&id))
    }

    async fn create_snapshot(&self, request: Request<CreateSnapshotRequest>) -> Reply<Snapshot> {
        let it = request.into_inner();
        let agent = self.in_namespace(&it.namespace);
        let options = it
            .parameters
            .into_iter()
            .fold(with_secrets(it.secrets), |it, (name, value)| it.parameter(name, value));
        reply(agent.create_snapshot(&it.volume_id, &it.name, options).await)
    }

    async fn list_snapshots(&self, request: Request<ListSnapshotsRequest>) -> Reply<SnapshotList> {
        let it = request.into_inner();
        let snapshots = self.snapshots(&it.plugin_id, with_secrets(it.secrets)).await;
        reply(snapshots.map(|snapshots| SnapshotList { snapshots }))
    }

    async fn delete_snapshot(&self, request: Request<DeleteSnapshotRequest>) -> Reply<Empty> {
        let it = request.into_inner();
        done(self.delete_snapshot(&it.plugin_id, &it.id, with_secrets(it.secrets)).await)
    }

    async fn list_plugins(&self, _: Request<Empty>) -> Reply<PluginList> {
        reply(Ok(PluginList { plugins: self.plugins() }))
    }

    async fn get_plugin(&self, request: Request<PluginRef>) -> Reply<Plugin> {
        reply(self.plugin(&request.get_ref().id))
    }

    async fn list_hooks(&self, _: Request<Empty>) -> Reply<HookList> {
        reply(Ok(HookList { hooks: self.hooks() }))
    }

    async fn reload_hooks(&self, _: Request<Empty>) -> Reply<HookList> {
        reply(Agent::reload_hooks(self).await.map(|()| HookList { hooks: self.hooks() }))
    }

    async fn capture_hook_call(&self, request: Request<CaptureRequest>) -> Reply<Capture> {
        let CaptureRequest { alloc_id, hook, sensitive } = request.into_inner();
        let options = given(&hook).into_iter().fold(CaptureOptions::new(), CaptureOptions::hook);
        let options = if sensitive { options.sensitive() } else { options };
        reply(self.capture(&alloc_id, options).map(|cases| Capture { cases }))
    }

    async fn get_node_resources(&self, _: Request<Empty>) -> Reply<Resources> {
        reply(Ok(self.node_resources()))
    }

    async fn list_debts(&self, _: Request<Empty>) -> Reply<DebtList> {
        reply(Ok(DebtList { debts: self.debts() }))
    }

    async fn write_off_debt(&self, request: Request<DebtRef>) -> Reply<Debt> {
        reply(self.write_off_debt(&request.get_ref().id).await)
    }

    async fn put_variable(&self, request: Request<PutVariableRequest>) -> Reply<Variable> {
        let PutVariableRequest { namespace, path, items, check_index } = request.into_inner();
        reply(self.in_namespace(&namespace).put_variable(&path, items, check_index).await)
    }

    async fn get_variable(&self, request: Request<Ref>) -> Reply<Variable> {
        let Ref { namespace, id } = request.into_inner();
        reply(self.in_namespace(&namespace).variable(&id))
    }

    async fn list_variables(&self, request: Request<ListRequest>) -> Reply<VariableList> {
        reply(Ok(VariableList {
            variables: self.in_namespace(&request.get_ref().namespace).variables(),
        }))
    }

    async fn purge_variable(&self, request: Request<PurgeVariableRequest>) -> Reply<Empty> {
        let PurgeVariableRequest { namespace, path, check_index } = request.into_inner();
        done(self.in_namespace(&namespace).purge_variable(&path, check_index).await)
    }

    async fn list_services(&self, request: Request<ListRequest>) -> Reply<ServiceList> {
        reply(Ok(ServiceList {
            services: self.in_namespace(&request.get_ref().namespace).services(),
        }))
    }

    async fn stream_events(&self, request: Request<EventsRequest>) -> Reply<Replies<Event>> {
        let EventsRequest { namespace, job_id, alloc_id, after } = request.into_inner();
        let agent = self.in_namespace(&namespace);
        if namespace != "*" {
            agent.namespace().map_err(status)?;
        }
        let events = after
            .map_or_else(|| Ok(agent.events()), |it| agent.events_after(it))
            .map_err(status)?;
        let is_wanted = move |event: &Event| {
            let is_its_job = job_id.is_empty() || event.job_id == job_id;
            ready(event.missed > 0 || is_its_job && event.alloc_id.starts_with(&alloc_id))
        };
        replies(events.filter(is_wanted).map(Ok))
    }

    async fn collect_garbage(&self, _: Request<Empty>) -> Reply<Collected> {
        reply(self.collect_garbage().await)
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Reply<Empty> {
        done(match request.into_inner() {
            DrainRequest { disable: true, .. } => self.end_drain().await,
            DrainRequest { until_reboot: true, .. } => self.drain_until_reboot().await,
            DrainRequest { .. } => self.drain_until_resumed().await,
        })
    }
}
