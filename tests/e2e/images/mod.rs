//! Containers, through the binary, from images that the tests assemble.

mod containers;
mod hooks;
mod plugin;
mod pulls;

use piton_testing::image::TestImage;
use piton_testing::layer::Layer;

use crate::harness::{Agent, Job};

/// Turns a job's task into a container in the host's network. A service gets an init, so that a
/// signal ends it. Without a script, `config` alone says what it runs.
pub fn container(job: &Job, image: &str, config: &str) -> String {
    let init = job.hcl().contains("type = \"service\"") && !config.contains("init =");
    let init = if init { "init = true\n" } else { "" };
    container_as_written(job, image, &format!("network_mode = \"host\"\n{init}{config}"))
}

pub fn container_as_written(job: &Job, image: &str, config: &str) -> String {
    let shell = "command = \"/bin/sh\"\nargs = [\"-c\", \"\"]\n";
    let driver = format!("driver = \"docker\"\nconfig {{\nimage = {image:?}\n{config}\n");
    job.hcl().replace(shell, "").replace("driver = \"exec\"\nconfig {\n", &driver)
}

/// What a script prints in a container.
#[track_caller]
pub fn output(agent: &Agent, name: &str, image: &str, config: &str, script: &str) -> String {
    agent.logs(&agent.run_job(&container(&Job::batch(name, script), image, config), "complete"))
}

/// Busybox, under a layer with this text in `/version`.
pub fn versioned(version: &str) -> TestImage {
    TestImage::of([Layer::busybox(), Layer::new().file("version", 0o644, version)])
}

/// How many entries a part of the image directory has.
fn stored(agent: &Agent, part: &str) -> usize {
    std::fs::read_dir(agent.data("images").join(part)).map_or(0, Iterator::count)
}
