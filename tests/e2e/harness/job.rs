//! Job and volume files for tests.

/// A job whose one group has a shell script as its task `main`, which is not restarted or
/// rescheduled unless the test says so. In scripts, write `$NAME`: HCL takes `${NAME}` for its own.
#[derive(Clone)]
pub struct Job {
    id: String,
    kind: &'static str,
    driver: &'static str,
    script: String,
    in_job: String,
    in_group: String,
    in_task: String,
    in_config: String,
}

impl Job {
    pub fn service(id: &str, script: &str) -> Self {
        let [in_job, in_group, in_task, in_config] = [const { String::new() }; 4];
        Self {
            id: id.into(),
            kind: "service",
            driver: "exec",
            script: script.into(),
            in_job,
            in_group,
            in_task,
            in_config,
        }
    }

    pub fn batch(id: &str, script: &str) -> Self {
        Self::service(id, script).kind("batch")
    }

    pub fn kind(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    pub fn raw(self) -> Self {
        Self { driver: "raw_exec", ..self }
    }

    pub fn in_job(self, hcl: &str) -> Self {
        Self { in_job: format!("{}{hcl}\n", self.in_job), ..self }
    }

    pub fn in_group(self, hcl: &str) -> Self {
        Self { in_group: format!("{}{hcl}\n", self.in_group), ..self }
    }

    pub fn in_task(self, hcl: &str) -> Self {
        Self { in_task: format!("{}{hcl}\n", self.in_task), ..self }
    }

    /// Adds a line to the `config` of `main`.
    pub fn in_config(self, hcl: &str) -> Self {
        Self { in_config: format!("{}{hcl}\n", self.in_config), ..self }
    }

    /// Adds another task, with the same driver. `hcl` holds its other lines.
    pub fn task(self, name: &str, script: &str, hcl: &str) -> Self {
        let task = self.task_hcl(name, script, hcl);
        self.in_group(&task)
    }

    /// Mounts a CSI volume in `main`, at `/<source>`. The label is the source too.
    pub fn volume(self, source: &str, access_mode: &str) -> Self {
        let read_only = access_mode.ends_with("reader-only");
        self.in_group(&format!(
            "volume {source:?} {{\ntype = \"csi\"\nsource = {source:?}\nread_only = {read_only}\n\
             access_mode = {access_mode:?}\nattachment_mode = \"file-system\"\n}}"
        ))
        .in_task(&Self::mount(source))
    }

    /// The block that mounts the volume of this label at `/<label>`.
    pub fn mount(label: &str) -> String {
        format!("volume_mount {{\nvolume = {label:?}\ndestination = \"/{label}\"\n}}")
    }

    pub fn hcl(&self) -> String {
        let Self { id, kind, in_job, in_group, .. } = self;
        let unless_given = |block: &str, body: &str| match in_group.contains(&format!("{block} {{"))
        {
            true => String::new(),
            false => format!("{block} {{\n{body}\n}}\n"),
        };
        let mut policies = unless_given("restart", "attempts = 0");
        if !kind.starts_with("sys") {
            policies += &unless_given("reschedule", "attempts = 0\nunlimited = false");
        }
        let main = self.task_hcl("main", &self.script, &self.in_task);
        let main = main.replacen("config {\n", &format!("config {{\n{}", self.in_config), 1);
        format!(
            "job {id:?} {{\ntype = {kind:?}\n{in_job}group \"group\" {{\n{policies}{main}{in_group}}}\n}}\n"
        )
    }

    fn task_hcl(&self, name: &str, script: &str, hcl: &str) -> String {
        let (driver, script) = (self.driver, serde_json::Value::from(script));
        format!(
            "task {name:?} {{\ndriver = {driver:?}\n\
             config {{\ncommand = \"/bin/sh\"\nargs = [\"-c\", {script}]\n}}\n{hcl}\n}}\n"
        )
    }
}

/// A volume file with one file-system capability. `rest` holds its other lines.
pub fn volume_file(id: &str, plugin: &str, access_mode: &str, rest: &str) -> String {
    format!(
        "type = \"csi\"\nid = {id:?}\nplugin_id = {plugin:?}\n{rest}\n\
         capability {{\naccess_mode = {access_mode:?}\nattachment_mode = \"file-system\"\n}}\n"
    )
}
