//! What a container runs: the image's defaults under the task's settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use piton_os::DEFAULT_PATH;
use piton_spec::job::{TaskConfig, Vars};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::ImageError;

/// The `config` object of an image's config file. Builders write `null` or `""` for "not set".
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Defaults {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    stop_signal: Option<String>,
    volumes: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ImageProcess {
    /// Never empty.
    pub argv: Vec<String>,
    /// The image's variables, with a `PATH`. The task's own go on top.
    pub env: Vars,
    pub user: Option<String>,
    /// Absolute. It need not exist in the image.
    pub work_dir: PathBuf,
    /// As the image spells it: `SIGQUIT`, `QUIT` or `3`.
    pub stop_signal: Option<String>,
    /// The directories of its `VOLUME` lines.
    pub volumes: Vec<PathBuf>,
}

impl Defaults {
    pub fn process(&self, task: &TaskConfig) -> Result<ImageProcess, ImageError> {
        let set = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());

        let own_entrypoint = task.container.as_ref().and_then(|it| it.entrypoint.as_ref());
        let mut command: Vec<_> = set(&task.command).into_iter().chain(task.args.clone()).collect();
        // The image's command is arguments for the image's entrypoint, so a new one drops it.
        if command.is_empty() && own_entrypoint.is_none_or(Vec::is_empty) {
            command = self.cmd.clone().unwrap_or_default();
        }
        let entrypoint = own_entrypoint.or(self.entrypoint.as_ref()).filter(|it| **it != [""]);
        let argv: Vec<_> = entrypoint.into_iter().flatten().cloned().chain(command).collect();
        if argv.is_empty() {
            return Err(ImageError::Invalid(
                "the image has no entrypoint or command; set `command` in the task's config".into(),
            ));
        }

        let pairs = self.env.iter().flatten().filter_map(|pair| pair.split_once('='));
        let mut env: Vars = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        env.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());

        let work_dir = set(&task.work_dir).or_else(|| set(&self.working_dir)).unwrap_or_default();
        Ok(ImageProcess {
            argv,
            env,
            user: set(&self.user),
            work_dir: Path::new("/").join(work_dir),
            stop_signal: set(&self.stop_signal),
            volumes: self
                .volumes
                .iter()
                .flat_map(BTreeMap::keys)
                .map(|it| Path::new("/").join(it))
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use piton_spec::job::Container;
    use serde_json::{from_value, json};

    use super::*;

    fn words(words: &[&str]) -> Vec<String> {
        words.iter().map(|word| word.to_string()).collect()
    }

    #[test]
    fn the_task_overrides_entrypoint_and_command_as_in_docker() {
        let image: Defaults = from_value(json!({"Entrypoint": ["init"], "Cmd": ["cmd"]})).unwrap();
        let argv = |entrypoint: Option<&[&str]>, command: Option<&str>, args: &[&str]| {
            let container = Container { entrypoint: entrypoint.map(words), ..Container::default() };
            let task = TaskConfig {
                command: command.map(String::from),
                args: words(args),
                container: Some(container),
                ..TaskConfig::default()
            };
            image.process(&task).unwrap().argv
        };
        assert_eq!(argv(None, None, &[]), ["init", "cmd"]);
        assert_eq!(argv(None, None, &["-v"]), ["init", "-v"]);
        assert_eq!(argv(None, Some("run"), &["-v"]), ["init", "run", "-v"]);
        assert_eq!(argv(Some(&["sh"]), None, &[]), ["sh"]);
        assert_eq!(argv(Some(&["sh"]), None, &["-v"]), ["sh", "-v"]);
        assert_eq!(argv(Some(&[]), None, &[]), ["cmd"]);
        assert_eq!(argv(Some(&[""]), Some("run"), &[]), ["run"]);
    }

    #[test]
    fn the_images_settings_apply_and_empty_ones_do_not() {
        let image: Defaults = from_value(json!({
            "Entrypoint": null, "Cmd": ["x"], "Env": ["A=b=c"], "User": "",
            "WorkingDir": "/srv", "StopSignal": "SIGQUIT",
        }))
        .unwrap();
        let process = image.process(&TaskConfig::default()).unwrap();
        assert_eq!((&*process.env["A"], &*process.env["PATH"]), ("b=c", DEFAULT_PATH));
        assert_eq!((process.user, process.stop_signal), (None, Some("SIGQUIT".into())));
        assert_eq!(process.work_dir, Path::new("/srv"));
        let task = TaskConfig { work_dir: Some("/local".into()), ..TaskConfig::default() };
        assert_eq!(image.process(&task).unwrap().work_dir, Path::new("/local"));
    }

    #[test]
    fn an_image_with_nothing_to_run_asks_for_a_command() {
        let error = Defaults::default().process(&TaskConfig::default()).unwrap_err();
        assert!(error.to_string().contains("set `command`"));
    }
}
