//! An allocation's and a task's state, as a case sets it before each call.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use piton_driver::Process;
use piton_runtime::{
    Condition, History, LiveAllocation, LiveTask, Outputs, PlacementFacts, Restart,
};
use piton_spec::config::HostVolume;
use piton_spec::job::{Job, Task, Vars};
use piton_volumes::Steps;

pub struct StagedAllocation {
    pub job: Arc<Job>,
    pub placement: PlacementFacts,
    /// A directory for each, by its source.
    pub volumes: BTreeMap<String, HostVolume>,
    pub condition: Mutex<Condition>,
    pub steps: Steps,
    pub env: Vars,
}

impl LiveAllocation for StagedAllocation {
    fn job(&self) -> Arc<Job> {
        self.job.clone()
    }

    fn placement(&self) -> PlacementFacts {
        self.placement.clone()
    }

    fn condition(&self) -> Condition {
        self.condition.lock().clone()
    }

    fn host_volume(&self, source: &str) -> Option<HostVolume> {
        self.volumes.get(source).cloned()
    }

    fn stand_in(&self, source: &str) -> Option<HostVolume> {
        self.host_volume(source)
    }

    fn steps(&self) -> &Steps {
        &self.steps
    }

    fn env(&self) -> Vars {
        self.env.clone()
    }
}

#[derive(Default)]
pub struct StagedTask(pub Mutex<TaskFacts>);

#[derive(Default)]
pub struct TaskFacts {
    pub history: History,
    pub hook_env: Vars,
    pub outputs: Outputs,
}

impl LiveTask for StagedTask {
    fn process(&self) -> Option<Process> {
        None
    }

    fn history(&self) -> History {
        self.0.lock().history.clone()
    }

    fn hook_env(&self) -> Vars {
        self.0.lock().hook_env.clone()
    }

    fn default_env(&self, _: &Task) -> Vars {
        Vars::new()
    }

    fn outputs(&self) -> Outputs {
        self.0.lock().outputs.clone()
    }

    fn set_outputs(&self, outputs: Outputs) {
        let mut facts = self.0.lock();
        facts.hook_env = outputs.plain_env();
        facts.outputs = outputs;
    }

    fn request_restart(&self, _: Restart) -> bool {
        false
    }
}
