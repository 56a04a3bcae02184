//! Events and logs that resume, through the command line.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Agent, Job};

/// The events after a number, up to the first that is `last`.
fn events(agent: &Agent, after: u64, last: impl Fn(&Value) -> bool) -> Vec<Value> {
    let mut command = agent.client(&["events", "--json", "--after", &after.to_string()]);
    let mut reader = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut events = Vec::new();
    let mut lines = BufReader::new(reader.stdout.take().unwrap()).lines();
    while !events.last().is_some_and(&last) {
        events.push(lines.next().unwrap().unwrap().parse().unwrap());
    }
    agent.machine.signal(&reader, Signal::KILL);
    reader.wait().unwrap();
    events
}

fn is_release(job: &str) -> impl Fn(&Value) -> bool {
    move |event| event["Type"] == "Released" && event["JobID"] == job
}

#[test]
fn events_keep_their_numbers_across_a_kill() {
    let mut agent = Agent::start("");
    agent.submit(&Job::batch("one", "true").hcl());
    let before = events(&agent, 0, is_release("one"));
    agent.kill();
    agent.resume();
    agent.submit(&Job::batch("two", "true").hcl());

    let all = events(&agent, 0, is_release("two"));
    assert_eq!(all[..before.len()], before);
    assert!(all.iter().zip(1..).all(|(event, number)| event["Number"] == number), "{all:#?}");
    assert_eq!(events(&agent, before.len() as u64, is_release("two")), all[before.len()..]);
    agent.cli(&["events", "--after", "9999"]).fails_with(&["no event 9999", "start after 0"]);
}

#[test]
fn a_crash_at_any_write_neither_loses_nor_repeats_an_event_of_a_job() {
    for countdown in 0.. {
        let mut agent = Agent::start("");
        agent.machine.write("crash", countdown.to_string());
        let job = Job::batch("job", "true").hcl();
        agent.with_file(&["job", "run", "--wait"], &job);
        let was_alive = agent.use_up_countdown();
        agent.resume();
        if agent.cli(&["job", "status", "job"]).code != Some(0) {
            agent.submit(&job);
        }
        let mut kinds: Vec<_> =
            events(&agent, 0, is_release("job")).iter().map(|it| it["Type"].clone()).collect();
        kinds.retain(|kind| kind != "Restored" && kind != "Waiting");
        // A process that is found running proves that its allocation had been received.
        kinds.retain(|kind| kind != "Received");
        assert_eq!(kinds, ["Job Submitted", "Started", "Terminated", "Released"], "{countdown}");
        if was_alive && countdown > 5 {
            break;
        }
    }
}

#[test]
fn a_reader_that_is_too_far_behind_is_told_which_events_it_missed() {
    let mut agent = Agent::start("gc { max_events = 3 }");
    agent.run_job(&Job::batch("job", "true").hcl(), "complete");
    agent.terminate();
    agent.resume();
    let seen = events(&agent, 1, is_release("job"));
    let (lagged, first_kept) = (&seen[0], seen[1]["Number"].as_u64().unwrap());
    assert_eq!((seen.len(), &lagged["Type"]), (4, &"Lagged".into()));
    assert_eq!([&lagged["Number"], &lagged["Missed"]], [first_kept - 1, first_kept - 2]);
}

#[test]
fn a_log_resumes_at_a_position_and_tells_of_what_rotation_took() {
    let mut agent = Agent::start("");
    let script = "echo one; for step in two much; do until test -e $NOMAD_ALLOC_DIR/$step; do sleep 0.05; done; \
        echo $step; done; yes | head -c 3500000; echo end";
    let job = Job::batch("job", script).in_task("logs {\nmax_files = 2\nmax_file_size = 1\n}");
    let alloc = agent.run_job(&job.hcl(), "running");
    let (id, shared) = (alloc.id(), format!("data/alloc/{}/alloc", alloc.id()));
    agent.wait_for_log(&alloc, "one");
    let position = agent.json(&["alloc", "logs", id])["Position"].as_str().unwrap().to_owned();
    agent.kill();
    agent.machine.write(&format!("{shared}/two"), "");
    agent.resume();
    agent.wait_for_log(&alloc, "two");
    assert_eq!(agent.cli(&["alloc", "logs", "--from", &position, id]).ok(), "two\n");
    agent.cli(&["alloc", "logs", "-f", "--from", "7:0", id]).fails_with(&["never reached 7:0"]);
    agent.cli(&["alloc", "logs", "--from", "7", id]).fails_with(&["not a position"]);

    agent.machine.write(&format!("{shared}/much"), "");
    agent.wait_for_alloc("job", "complete");
    let ran = agent
        .cli(&["alloc", "logs", "--from", &position, id])
        .fails_with(&["from 0:4 to 2:0", "removed"]);
    assert_eq!(ran.stdout, agent.logs(&alloc));
}
