//! What a job gets for the settings that it leaves out. The values are Nomad's.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::id::{GroupName, TaskName};
use crate::job::{
    DelayFunction, DriverKind, EphemeralDisk, Group, JobKind, Logs, ReschedulePolicy, Resources,
    RestartMode, RestartPolicy, Stated, Task, TaskConfig, Vars,
};

impl Group {
    /// One allocation of these tasks, with every default.
    pub fn minimal(name: GroupName, kind: JobKind, tasks: Vec<Task>) -> Self {
        Self {
            name,
            count: 1,
            meta: Vars::new(),
            constraints: Vec::new(),
            shutdown_delay: Duration::ZERO,
            ephemeral_disk: EphemeralDisk { size_mb: 300, sticky: false },
            reschedule: ReschedulePolicy::default_for(kind),
            update: None,
            network: Default::default(),
            ports: Vec::new(),
            volumes: BTreeMap::new(),
            tasks,
            blocks: Vec::new(),
        }
    }
}

impl Task {
    /// A task with every default. It still needs a command or an image.
    pub fn minimal(name: TaskName, driver: DriverKind, kind: JobKind) -> Self {
        Self {
            name,
            driver,
            config: TaskConfig::default(),
            env: Vars::new(),
            meta: Vars::new(),
            user: None,
            leader: false,
            lifecycle: None,
            constraints: Vec::new(),
            restart: RestartPolicy::default_for(kind),
            kill_timeout: Duration::from_secs(5),
            kill_signal: None,
            shutdown_delay: Duration::ZERO,
            resources: Resources {
                cpu_mhz: 100,
                cores: None,
                memory_mb: 300,
                memory_max_mb: None,
                secrets_mb: 1,
                stated: Stated::default(),
                blocks: Vec::new(),
            },
            logs: Logs { max_files: 10, max_file_size_mb: 10, disabled: false, piped: false },
            volume_mounts: Vec::new(),
            csi_plugin: None,
            templates: Vec::new(),
            blocks: Vec::new(),
        }
    }
}

impl RestartPolicy {
    pub fn default_for(kind: JobKind) -> Self {
        let (attempts, interval) = if kind.runs_to_completion() {
            (3, Duration::from_hours(24))
        } else {
            (2, Duration::from_mins(30))
        };
        let delay = Duration::from_secs(15);
        Self { attempts, interval, delay, mode: RestartMode::Fail, render_templates: false }
    }
}

impl ReschedulePolicy {
    pub fn default_for(kind: JobKind) -> Self {
        let never = Self {
            attempts: 0,
            interval: Duration::ZERO,
            delay: Duration::ZERO,
            delay_function: DelayFunction::Constant,
            max_delay: Duration::ZERO,
            unlimited: false,
        };
        match kind {
            JobKind::Service => Self {
                delay: Duration::from_secs(30),
                delay_function: DelayFunction::Exponential,
                max_delay: Duration::from_hours(1),
                unlimited: true,
                ..never
            },
            JobKind::Batch => Self {
                attempts: 1,
                interval: Duration::from_hours(24),
                delay: Duration::from_secs(5),
                ..never
            },
            JobKind::System | JobKind::Sysbatch => never,
        }
    }
}
