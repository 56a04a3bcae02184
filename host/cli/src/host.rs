//! What `piton agent` and `piton run` share: this process as the host of an agent.

use std::path::PathBuf;

use futures::FutureExt;
use piton_api::Agent;
use piton_spec::config::{Config, LogFormat, LogLevel};
use piton_state::data_dir::{DataDir, enter_user_namespace};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::client::default_data_dir;
use crate::failure::{Failure, Outcome};
use crate::log;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The agent's config file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where state, logs and local volumes are kept; wins over the config's data_dir
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where compiled hooks are kept; agents may share one [default: in the data directory]
    #[arg(long, value_name = "DIR", env = "PITON_CACHE_DIR")]
    cache_dir: Option<PathBuf>,
}

/// A process that is ready to start an agent.
pub struct Host {
    pub data_dir: DataDir,
    pub is_in_cluster: bool,
    config_file: Option<PathBuf>,
    cache_dir: Option<PathBuf>,
    pub runtime: Runtime,
    _log: tracing_appender::non_blocking::WorkerGuard,
}

impl Host {
    /// Call it before any thread starts. `name` is that of the default data directory.
    pub fn prepare(args: Args, name: &str, level: LogLevel, json: bool) -> Outcome<Self> {
        let config = match &args.config {
            Some(path) => {
                piton_parser::read_config(path, &piton_runtime::capability::grant_syntax())?.value
            }
            None => Config::default(),
        };
        let data_dir =
            args.data_dir.or(config.data_dir).map_or_else(|| default_data_dir(name), Ok)?;
        enter_user_namespace(&data_dir).map_err(Failure::other)?;
        let data_dir = DataDir::at(data_dir);

        // Each task holds a few descriptors, and the usual soft limit is 1024.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        let json = json || config.log_format == Some(LogFormat::Json);
        let _log = log::start(config.log_level.unwrap_or(level), json);
        let runtime = Runtime::new().map_err(Failure::other)?;
        Ok(Self {
            data_dir,
            is_in_cluster: config.cluster.is_some(),
            config_file: args.config,
            cache_dir: args.cache_dir,
            runtime,
            _log,
        })
    }

    pub async fn start(&self) -> Outcome<Agent> {
        let mut builder = Agent::builder(self.data_dir.root()).serve();
        if let Some(path) = &self.config_file {
            builder = builder.config_file(path);
        }
        if let Some(dir) = &self.cache_dir {
            builder = builder.cache_dir(dir);
        }
        Ok(builder.start().await?)
    }
}

/// Signals that no longer end the process.
pub struct Signals(Vec<(i32, Signal)>);

impl Signals {
    pub fn catch(numbers: &[i32]) -> Outcome<Self> {
        let catch = |number: &i32| Ok((*number, signal(SignalKind::from_raw(*number))?));
        numbers.iter().map(catch).collect::<std::io::Result<_>>().map(Self).map_err(Failure::other)
    }

    /// The number of the next one.
    pub async fn next(&mut self) -> i32 {
        let each = self.0.iter_mut().map(|(number, it)| Box::pin(it.recv().map(|_| *number)));
        futures::future::select_all(each).await.0
    }
}
