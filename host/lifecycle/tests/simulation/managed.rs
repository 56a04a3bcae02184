//! The points of a managed allocation, in the cases that a real Nomad cannot be made to produce.

use std::sync::Arc;
use std::time::Duration;

use piton_driver::Exit;
use piton_lifecycle::{Managed, Node, Parts, Placement, Provided, RunOrder, Saved, SharedGroup};
use piton_parser::{JobInputs, SourceFile, parse_config, parse_job};
use piton_runtime::Engine;
use piton_spec::id::TaskName;
use piton_spec::job::Job;
use piton_state::data_dir::DataDir;
use piton_state::report::EventKind;
use piton_state::store::{Batch, Contents, Store};
use tempfile::TempDir;

use crate::driver::FakeDriver;

const MAX_WAIT: Duration = Duration::from_millis(50);

struct Bench {
    managed: Managed,
    node: Arc<Node>,
    driver: Arc<FakeDriver>,
    _dir: TempDir,
}

impl Bench {
    /// The probe hook reports each point, and also does this at `prerun`.
    async fn new(prerun: &str) -> Self {
        let config = format!(
            r#"hook "probe" {{
              source = "../../tests/fixtures/probe.wasm"
              config = {{ "*" = [{{ do = "event" }}], prerun = [{prerun}] }}
            }}"#
        );
        let base_dir = env!("CARGO_MANIFEST_DIR").as_ref();
        let config = parse_config(&SourceFile::new("config", config), base_dir, &[]).unwrap().value;
        let (dir, driver) = (TempDir::new().unwrap(), Arc::<FakeDriver>::default());
        let data_dir = DataDir::at(dir.path());
        let store = Store::open(&data_dir.state_file()).unwrap();
        let parts = Parts {
            driver: driver.clone(),
            cache_dir: std::env::current_exe().unwrap().with_file_name("hook-cache"),
            ..Parts::new(data_dir, config, store, Engine::new(&[]).unwrap().into())
        };
        let (node, _) = Node::assemble(parts, Saved::default()).await.unwrap();
        let job = job();
        let placement = Placement {
            managed_dir: Some(dir.path().into()),
            ..Placement::new(SharedGroup::of(&job, &job.groups[0]), 0, 0)
        };
        Self { managed: Managed::new(&node, placement), node, driver, _dir: dir }
    }

    fn points(&self) -> Vec<String> {
        let events = self.managed.allocation.scope().journal.events().into_iter();
        let said = events.filter(|event| event.kind == EventKind::HookMessage);
        said.map(|event| event.message.split(' ').next().unwrap().into()).collect()
    }
}

fn job() -> Job {
    let text = "job \"j\" {\ntask \"t\" {\ndriver = \"exec\"\nconfig { command = \"true\" }\n}\n}";
    parse_job(&SourceFile::new("job", text), &JobInputs::default()).unwrap().value
}

fn order(id: &str) -> RunOrder {
    let (stdout, stderr) = Default::default();
    RunOrder {
        id: id.into(),
        task: TaskName::new("t").unwrap(),
        add_task: Box::new(|_| job()),
        env: Default::default(),
        provided: Provided { stdout, stderr, network_namespace: None, resolv_conf: None },
    }
}

#[tokio::test]
async fn a_run_that_is_ordered_after_the_end_is_prepared_and_cleaned_up_again() {
    let bench = Bench::new("").await;
    for id in ["first", "late"] {
        bench.managed.start(&order(id), MAX_WAIT).await.unwrap();
        // An order that is repeated starts nothing.
        bench.managed.start(&order(id), MAX_WAIT).await.unwrap();
        bench.driver.running()[0].end(Exit::new(3, None));
        assert_eq!(bench.managed.runs()[0].concluded().await.exit.code, 3);
        bench.managed.end().await.unwrap();
        let failure = bench.managed.allocation.state().failure.clone();
        assert_eq!(failure.as_deref(), Some("task \"t\" failed: exit code 3"));
    }
    bench.managed.destroy(Batch::default()).await.unwrap();
    let life = ["prestart", "poststart", "exited", "stop", "postrun"];
    let expected = [&["prerun"], &life[..], &["prerun", "task-restart"], &life, &["destroy"]];
    assert_eq!(bench.points(), expected.concat());
    assert!(!bench.driver.has_runs() && bench.driver.violations.lock().is_empty());

    bench.node.halt().await;
    bench.node.close().await;
    let mut contents = Contents::read(&bench.node.data_dir.state_file()).unwrap();
    assert!(contents.take::<SharedGroup>().unwrap().is_empty());
}

#[tokio::test]
async fn a_prerun_that_fails_or_waits_too_long_fails_only_that_start() {
    for (verb, cause, recoverable) in [
        ("fail", "hook \"probe\" failed at prerun: why", false),
        ("recoverable", "hook \"probe\" failed at prerun: why", true),
        ("retry", "still waiting after 50ms for probe: why", true),
    ] {
        let bench = Bench::new(&format!("{{ do = {verb:?}, message = \"why\" }}")).await;
        for id in ["first", "second"] {
            let failure = bench.managed.start(&order(id), MAX_WAIT).await.unwrap_err();
            assert_eq!((&*failure.cause, failure.recoverable), (cause, recoverable));
        }
        assert!(bench.managed.runs().is_empty() && !bench.managed.allocation.is_ending());
        bench.managed.end().await.unwrap();
        assert!(bench.points().ends_with(&["stop".into(), "postrun".into()]));
    }
}

#[tokio::test]
async fn a_start_whose_caller_has_gone_gives_way_to_the_next() {
    let bench = Bench::new(r#"{ do = "retry", count = 5 }"#).await;
    let (first, long) = (order("first"), Duration::from_secs(600));
    let is_waiting = async {
        while bench.points().is_empty() {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! { _ = bench.managed.start(&first, long) => unreachable!(), () = is_waiting => {} }
    bench.managed.start(&order("second"), long).await.unwrap();
    assert_eq!((bench.managed.runs()[0].id.as_str(), bench.driver.running().len()), ("second", 1));
}

#[tokio::test]
async fn a_run_that_was_cleared_is_not_resumed() {
    let (bench, order) = (Bench::new("").await, order("only"));
    bench.managed.start(&order, MAX_WAIT).await.unwrap();
    bench.driver.running()[0].end(Exit::new(3, None));
    bench.managed.runs()[0].concluded().await;
    assert!(bench.managed.resume(&order).await.unwrap());
    bench.managed.clear(&order.task).await.unwrap();
    assert!(!bench.managed.resume(&order).await.unwrap());
}
