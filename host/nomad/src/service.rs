//! The gRPC services that Nomad calls.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use piton_lifecycle::{Kill, StartFailure};
use piton_os::sync::uninterrupted;
use piton_spec::signal;
use prost::Message;
use tokio_stream::wrappers::WatchStream;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::config::{Settings, TaskBlock};
use crate::plugin::{Plugin, internal};
use crate::proto::base::base_plugin_server::BasePlugin;
use crate::proto::base::{self, Empty, Identity, Schema};
use crate::proto::controller::grpc_controller_server::GrpcController;
use crate::proto::controller::{self};
use crate::proto::driver::driver_server::Driver;
use crate::proto::driver::*;
use crate::proto::duration;
use crate::translate::Order;
use crate::{events, exec, stats};

const RECOVERABLE_TYPE: &str =
    "type.googleapis.com/hashicorp.nomad.plugins.shared.structs.RecoverableError";

/// Of the handle that Nomad keeps for each run, and gives to every later driver. It holds the task's
/// config as Nomad encoded it, so a new setting of [`TaskBlock`] must be optional.
const HANDLE_VERSION: i32 = 1;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub struct Service(pub Arc<Plugin>);

#[tonic::async_trait]
impl GrpcController for Service {
    async fn shutdown(&self, _: Request<controller::Empty>) -> Reply<controller::Empty> {
        self.0.close().await;
        Ok(controller::Empty {}.into())
    }
}

#[tonic::async_trait]
impl BasePlugin for Service {
    async fn plugin_info(&self, _: Request<Empty>) -> Reply<Identity> {
        Ok(Response::new(Identity {
            kind: base::identity::Kind::Driver.into(),
            api_versions: vec!["v0.1.0".into()],
            version: env!("CARGO_PKG_VERSION").into(),
            name: "piton".into(),
        }))
    }

    async fn config_schema(&self, _: Request<Empty>) -> Reply<Schema> {
        Ok(Settings::schema().into())
    }

    async fn set_config(&self, request: Request<base::PluginConfig>) -> Reply<Empty> {
        let config = request.into_inner();
        *self.0.settings.lock() = Settings::decode(&config).map_err(invalid)?;
        Ok(Empty {}.into())
    }
}

#[tonic::async_trait]
impl Driver for Service {
    type FingerprintStream = Replies<Health>;
    type TaskEventsStream = Replies<TaskEvent>;
    type TaskStatsStream = Replies<StatsReply>;
    type ExecTaskStreamingStream = Replies<ExecOutput>;

    async fn task_config_schema(&self, _: Request<Empty>) -> Reply<Schema> {
        Ok(TaskBlock::schema().into())
    }

    async fn capabilities(&self, _: Request<Empty>) -> Reply<CapabilitiesReply> {
        let capabilities = Some(Capabilities {
            signals: true,
            exec: true,
            file_system: capabilities::FileSystem::Image.into(),
            network_modes: vec![NetworkMode::Host.into(), NetworkMode::Group.into()],
        });
        Ok(CapabilitiesReply { capabilities }.into())
    }

    async fn fingerprint(&self, _: Request<Empty>) -> Reply<Replies<Health>> {
        Ok(WatchStream::new(self.0.states().await).map(|state| Ok(state.health())).boxed().into())
    }

    async fn task_events(&self, _: Request<Empty>) -> Reply<Replies<TaskEvent>> {
        Ok(events::follow(self.0.clone()).map(Ok).boxed().into())
    }

    async fn start_task(&self, request: Request<StartRequest>) -> Reply<StartReply> {
        let (plugin, task) = (self.0.clone(), request.into_inner().task.unwrap_or_default());
        let started = uninterrupted(async move {
            let order = Order::new(task).map_err(StartFailure::fatal)?;
            let allocations = plugin.allocations().await;
            let allocations = allocations.map_err(StartFailure::recoverable)?;
            allocations.start(&order).await.map(|()| order.given)
        });
        let mut task = started.await.map_err(start_status)?;
        let (msgpack, state) = (std::mem::take(&mut task.msgpack), RunState::Running.into());
        let handle = Some(Handle { version: HANDLE_VERSION, task: Some(task), state, msgpack });
        Ok(StartReply { handle }.into())
    }

    async fn recover_task(&self, request: Request<RecoverRequest>) -> Reply<Empty> {
        let Handle { task, msgpack, .. } = request.into_inner().handle.unwrap_or_default();
        let task = TaskConfig { msgpack, ..task.unwrap_or_default() };
        let order = Order::new(task).map_err(invalid)?;
        self.0.recover(order).await?;
        Ok(Empty {}.into())
    }

    async fn wait_task(&self, request: Request<RunRequest>) -> Reply<WaitReply> {
        let end = self.0.run(&request.get_ref().id).await?.concluded().await;
        let error = end.problem.unwrap_or_default();
        Ok(WaitReply { exit: Some((&end.exit).into()), error }.into())
    }

    async fn stop_task(&self, request: Request<StopRequest>) -> Reply<Empty> {
        let StopRequest { id, timeout, signal } = request.into_inner();
        // Nomad checks a job's `kill_signal`, and no name may keep a task from stopping.
        let kill = Kill { signal: signal::parse(&signal).ok(), timeout: duration(timeout) };
        self.0.run(&id).await?.stop(kill).await;
        Ok(Empty {}.into())
    }

    async fn destroy_task(&self, request: Request<DestroyRequest>) -> Reply<Empty> {
        let DestroyRequest { id, force } = request.into_inner();
        let plugin = self.0.clone();
        let destroy = tokio::spawn(async move {
            let (alloc, run) = match plugin.find_run(&id).await {
                Err(status) if status.code() == Code::NotFound => return Ok(()),
                found => found?,
            };
            if !force && run.conclusion().is_none() {
                return Err(Status::failed_precondition("the task is still running"));
            }
            alloc.managed.clear(run.task_name()).await.map_err(internal)
        });
        // Nomad also calls this as it starts, which an unhealthy driver must not hold up.
        if self.0.allocations().await.is_ok() {
            destroy.await.map_err(|error| Status::internal(error.to_string()))??;
        }
        Ok(Empty {}.into())
    }

    async fn inspect_task(&self, request: Request<RunRequest>) -> Reply<InspectReply> {
        let run = self.0.run(&request.get_ref().id).await?;
        let exit = run.conclusion().map(|end| end.exit);
        let status = Some(inspect_reply::Status {
            id: run.id.clone(),
            name: run.task_name().to_string(),
            state: if exit.is_some() { RunState::Exited } else { RunState::Running }.into(),
            started: Some(run.started().map(Into::into).unwrap_or_default()),
            ended: Some(exit.as_ref().map(|exit| exit.at.into()).unwrap_or_default()),
            exit: Some(exit.as_ref().map(Into::into).unwrap_or_default()),
        });
        Ok(InspectReply { status }.into())
    }

    async fn task_stats(&self, request: Request<StatsRequest>) -> Reply<Replies<StatsReply>> {
        let StatsRequest { id, interval } = request.into_inner();
        let (run, core_mhz) = (self.0.run(&id).await?, self.0.settings.lock().core_mhz);
        Ok(stats::samples(run, duration(interval), core_mhz).map(Ok).boxed().into())
    }

    async fn signal_task(&self, request: Request<SignalRequest>) -> Reply<Empty> {
        let SignalRequest { id, signal } = request.into_inner();
        let number = signal::parse(&signal).map_err(invalid)?;
        if let Some(process) = self.process(&id).await? {
            process.signal(number).await?;
        }
        Ok(Empty {}.into())
    }

    async fn exec_task(&self, request: Request<ExecRequest>) -> Reply<ExecReply> {
        let ExecRequest { id, argv, timeout } = request.into_inner();
        let session = exec::start(self.process(&id).await?, argv, false).await?;
        Ok(exec::collect(session, duration(timeout)).await?.into())
    }

    async fn exec_task_streaming(
        &self,
        request: Request<Streaming<ExecInput>>,
    ) -> Reply<Replies<ExecOutput>> {
        let mut input = request.into_inner();
        let setup = input.message().await?.and_then(|first| first.setup);
        let setup = setup.ok_or_else(|| invalid("the first message names no command"))?;
        let start =
            async { exec::start(self.process(&setup.id).await?, setup.argv, setup.tty).await };
        Ok(Response::new(match start.await {
            Ok(session) => exec::attach(session, input).boxed(),
            Err(status) => exec::refusal(status.message()).map(Ok).boxed(),
        }))
    }
}

impl Service {
    /// For a call that someone waits on, who had better learn that the driver is unhealthy.
    async fn process(&self, id: &str) -> Result<Option<piton_driver::Process>, Status> {
        self.0.allocations().await.map_err(Status::failed_precondition)?;
        Ok(self.0.run(id).await?.process())
    }
}

fn invalid(why: impl ToString) -> Status {
    Status::invalid_argument(why.to_string())
}

fn start_status(StartFailure { cause, recoverable }: StartFailure) -> Status {
    let code = if recoverable { Code::Aborted } else { Code::FailedPrecondition };
    let value = Recoverable { recoverable }.encode_to_vec();
    let details = vec![prost_types::Any { type_url: RECOVERABLE_TYPE.into(), value }];
    let details = StatusDetails { code: code.into(), message: cause.clone(), details };
    Status::with_details(code, cause, details.encode_to_vec().into())
}
