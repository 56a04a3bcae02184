//! A CSI plugin that does what a test tells it, and reports every duty that the agent breaks.
//!
//! The plugin runs as a task, from [`Script::job`]: this test binary again, serving the real socket
//! and making real mounts. It asks the [`Script`] in the test's process about each call, so all
//! instances share one state and one log, which outlast their restarts. Use one script per plugin.
//!
//! ```text
//! let script = Script::new(dir);
//! agent.submit(&script.job("plugin", "disks", Role::Monolith));
//! let hold = script.when(Kind::Publish).volume("data").hold_after();
//! agent.submit(consumer);
//! hold.wait_until_reached();
//! agent.kill();
//! hold.release();
//! ...
//! script.assert_clean();
//! ```
//!
//! A volume is known here by the name that CreateVolume was given.

mod link;
pub mod rules;
mod serve;
mod task;
mod tests;

use std::collections::BTreeSet;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use model::{CallId, Map, Model};
pub use model::{Features, Kind, Logged, Role, vendor_id};
pub use piton_testing::csi_model as model;
use piton_testing::csi_wire as wire;
use rules::When;
pub use serve::DEVICE_FILE;

use crate::harness::WAIT_TIMEOUT;

const SOCKET: &str = "script.sock";

/// The plugin's mind. Dropping it ends the plugin's processes.
pub struct Script {
    shared: Arc<Shared>,
}

struct Shared {
    dir: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    model: Model,
    rules: Vec<rules::RuleState>,
    /// When each call of the log began.
    arrivals: Vec<Instant>,
    /// Calls whose plugin process has died.
    orphans: BTreeSet<CallId>,
    /// A plugin process exits when its connection here closes.
    lifelines: Vec<UnixStream>,
    closed: bool,
}

impl Script {
    /// Keeps its socket and the volumes' data in `dir`, which it creates.
    pub fn new(dir: impl AsRef<Path>) -> Self {
        let dir = dir.as_ref().to_owned();
        std::fs::create_dir_all(&dir).expect("the script's directory");
        let listener = link::at_socket(&dir.join(SOCKET), UnixListener::bind).expect("a socket");
        let shared = Arc::new(Shared { dir, state: Mutex::default(), changed: Condvar::new() });
        let script = Self { shared: Arc::clone(&shared) };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.lock().closed) {
                let shared = Arc::clone(&shared);
                // An error there means that the plugin's process died, as tests arrange.
                std::thread::spawn(move || serve::connection(&shared, stream));
            }
        });
        script
    }

    /// Changes the features. The agent reads capabilities when an instance registers. A plugin
    /// with no controller job needs `attach = false`.
    pub fn configure(&self, change: impl FnOnce(&mut Features)) {
        self.shared.change(|state| change(&mut state.model.features));
    }

    /// A system job whose one task, `plugin`, is this plugin. It restarts quickly.
    pub fn job(&self, job_id: &str, plugin_id: &str, role: Role) -> String {
        self.job_with(job_id, plugin_id, role, "", "")
    }

    /// The same, with more HCL in the `task` block and in the `csi_plugin` block.
    pub fn job_with(
        &self,
        job_id: &str,
        plugin_id: &str,
        role: Role,
        in_task: &str,
        in_csi_plugin: &str,
    ) -> String {
        let program = std::env::current_exe().expect("the test binary");
        let [(script_variable, socket), (role_variable, role)] = self.environment(role);
        format!(
            r#"job {job_id:?} {{
  type = "system"
  group "plugin" {{
    restart {{
      attempts = 100
      interval = "1m"
      delay    = "50ms"
      mode     = "delay"
    }}
    task "plugin" {{
      driver = "raw_exec"
      config {{
        command = {program:?}
        # Should the variables below get lost, this keeps the binary from running the tests.
        args = ["--list"]
      }}
      env {{
        {script_variable} = {socket:?}
        {role_variable} = {role:?}
      }}
      csi_plugin {{
        id   = {plugin_id:?}
        type = {role:?}
        {in_csi_plugin}
      }}
      {in_task}
    }}
  }}
}}
"#
        )
    }

    fn environment(&self, role: Role) -> [(&'static str, String); 2] {
        [
            (link::SCRIPT_VARIABLE, self.shared.dir.join(SOCKET).display().to_string()),
            (link::ROLE_VARIABLE, format!("{role:?}").to_lowercase()),
        ]
    }

    /// Starts a rule for calls of one kind.
    pub fn when(&self, kind: Kind) -> When {
        When::new(Arc::clone(&self.shared), kind)
    }

    /// Makes a volume behind the agent's back, and gives the `external_id` to register it by.
    pub fn add_volume(&self, name: &str, context: Map) -> String {
        let effect = self.shared.change(|state| state.model.add_volume(name, context));
        serve::perform(&self.shared, effect).expect("the volume's directory");
        vendor_id(name)
    }

    /// Where a volume's files are. A block volume is the [`DEVICE_FILE`] in there.
    pub fn data_dir(&self, name: &str) -> PathBuf {
        self.shared.data_dir(&vendor_id(name))
    }

    /// The plugin's view of a volume now.
    pub fn volume(&self, name: &str) -> Option<model::Volume> {
        self.shared.lock().model.storage().volumes.get(&vendor_id(name)).cloned()
    }

    /// Forgets all mounts. Call it once the agent's mount namespace is gone.
    pub fn reboot(&self) {
        self.shared.change(|state| state.model.reboot());
    }

    /// Every call so far, in order of arrival.
    pub fn calls(&self) -> Vec<Logged> {
        self.shared.lock().model.log().to_vec()
    }

    /// The kinds of the calls that took effect on a volume, in order.
    pub fn steps(&self, name: &str) -> Vec<Kind> {
        let calls = self.calls();
        calls
            .iter()
            .filter(|call| call.applied && call.is_for(name))
            .map(|call| call.kind)
            .collect()
    }

    /// The first call, past or future, that `wanted` accepts.
    fn wait_for_call(&self, wanted: impl Fn(&Logged) -> bool) -> Logged {
        self.shared
            .expect("a call", |state| state.model.log().iter().find(|it| wanted(it)).cloned())
    }

    /// Every broken duty so far. The calls that broke them were refused.
    pub fn violations(&self) -> Vec<String> {
        self.shared.lock().model.violations()
    }

    /// How often an attach or detach arrived while another was waited for.
    pub fn attach_overlaps(&self) -> usize {
        self.shared.lock().model.attach_overlaps()
    }

    /// No duty was broken, and nothing is attached, staged or published now.
    #[track_caller]
    pub fn assert_clean(&self) {
        let state = self.shared.lock();
        let faults = [state.model.violations(), state.model.leftovers()].concat();
        assert!(faults.is_empty(), "the plugin is not clean: {faults:#?}\n{}", state.history());
    }

    /// Waits for the releases that are under way, then asserts the same.
    #[track_caller]
    pub fn wait_until_clean(&self) {
        drop(self.shared.wait(WAIT_TIMEOUT, |state| state.model.leftovers().is_empty()));
        self.assert_clean();
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        self.shared.change(|state| {
            state.closed = true;
            state.lifelines.clear();
        });
        // Wakes the listener, so that it sees this.
        let _ = link::at_socket(&self.shared.dir.join(SOCKET), UnixStream::connect);
    }
}

impl Shared {
    /// A failed assertion must not hide behind a poisoned lock.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    fn wait(&self, limit: Duration, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.lock(), limit, |state| !ready(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn expect<T>(&self, what: &str, look: impl Fn(&State) -> Option<T>) -> T {
        let state = self.wait(WAIT_TIMEOUT, |state| look(state).is_some());
        look(&state).unwrap_or_else(|| {
            let violations = state.model.violations();
            panic!("gave up waiting for {what}; violations: {violations:#?}\n{}", state.history())
        })
    }

    fn data_dir(&self, id: &str) -> PathBuf {
        self.dir.join(id.replace('%', "%25").replace('/', "%2F"))
    }
}

impl State {
    fn history(&self) -> String {
        let calls = self.model.log().iter().filter(|call| call.kind != Kind::Probe);
        let line = |call: &Logged| {
            let Logged { applied, outcome, .. } = call;
            format!(
                "{:?} {} {}: {outcome:?}, applied: {applied}\n",
                call.kind, call.volume_id, call.target_path
            )
        };
        calls.map(line).collect()
    }
}
