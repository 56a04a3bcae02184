//! Finds the agent and connects to it.

use std::io;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use hyper_util::rt::TokioIo;
use piton_api::proto::api::agent_client::AgentClient;
use piton_api::proto::api::{Empty, Job, ListRequest, Ref};
use piton_os::short_socket_path;
use piton_state::data_dir::DataDir;
use serde::Serialize;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};

use crate::failure::{Failure, Outcome};
use crate::out;
use crate::page::Page;

pub type Client = AgentClient<Channel>;

/// The options that every client command takes.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The agent's socket [default: piton.sock in the default data directory]
    #[arg(long, global = true, env = "PITON_ADDR", value_name = "unix://PATH")]
    address: Option<String>,
    /// The namespace of jobs and volumes; listings also take "*"
    #[arg(long, global = true, env = "PITON_NAMESPACE", default_value = "default")]
    pub namespace: String,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    pub async fn connect(&self) -> Outcome<Client> {
        let socket = match self.address.as_deref().filter(|address| !address.is_empty()) {
            Some(address) => socket_of(address)?,
            None => DataDir::at(default_data_dir("piton")?).socket(),
        };
        connect(&socket).await
    }

    pub fn named(&self, id: String) -> Ref {
        Ref { namespace: self.namespace.clone(), id }
    }

    pub fn list(&self) -> ListRequest {
        ListRequest { namespace: self.namespace.clone() }
    }

    /// Prints a reply as JSON, or else as `draw` lays it out.
    pub fn show<T: Serialize>(&self, reply: &T, draw: impl FnOnce(&mut Page, &T)) -> Outcome {
        if self.json {
            return out::print_json(reply, true);
        }
        let mut page = Page::new(out::Stream::Stdout);
        draw(&mut page, reply);
        page.print()
    }

    /// Confirms a change that has no reply of its own.
    pub fn done(&self, message: &str) -> Outcome {
        self.show(&Empty {}, |page, _| page.line(message))
    }
}

/// The jobs that this one has launched, oldest first.
pub async fn children(client: &mut Client, job: &Job) -> Outcome<Vec<Job>> {
    if !job.periodic && !job.parameterized_job {
        return Ok(Vec::new());
    }
    let request = ListRequest { namespace: job.namespace.clone() };
    let mut jobs = client.list_jobs(request).await?.into_inner().jobs;
    jobs.retain(|it| it.parent_id == job.id);
    jobs.sort_by_key(|it| it.submit_time);
    Ok(jobs)
}

fn socket_of(address: &str) -> Outcome<PathBuf> {
    match address.strip_prefix("unix://").or_else(|| address.strip_prefix("unix:")) {
        Some(path) if !path.is_empty() => Ok(path.into()),
        _ => Err(Failure::Usage(format!(
            "{address:?} is not an agent's address; write it as unix:///path/to/{}",
            DataDir::SOCKET_NAME
        ))),
    }
}

/// `/var/lib/NAME` for root, and `$XDG_STATE_HOME/NAME` for everyone else.
pub fn default_data_dir(name: &str) -> Outcome<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Ok(Path::new("/var/lib").join(name));
    }
    let state = etcetera::base_strategy::Xdg::new().ok().and_then(|dirs| dirs.state_dir());
    state
        .map(|dir| dir.join(name))
        .ok_or_else(|| Failure::other("there is no default data directory; set HOME"))
}

pub async fn connect(socket: &Path) -> Outcome<Client> {
    let stream = async { UnixStream::connect(&short_socket_path(socket)?).await }.await;
    let stream = stream.map_err(|cause| {
        let fix = match cause.kind() {
            io::ErrorKind::PermissionDenied => "Only the user who runs the agent may use it",
            _ => "Start one with `piton agent`, or name its socket with --address or PITON_ADDR",
        };
        Failure::NoAgent { socket: socket.into(), cause, fix }
    })?;
    // A command uses one connection: if it breaks, the command fails.
    let mut stream = Some(TokioIo::new(stream));
    let connector = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let channel = Endpoint::from_static("http://localhost").connect_with_connector(connector).await;
    let channel = channel.map_err(|_| Failure::Disconnected)?;
    Ok(AgentClient::new(channel).max_decoding_message_size(usize::MAX))
}
