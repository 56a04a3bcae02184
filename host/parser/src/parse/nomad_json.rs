//! Turns a job in the JSON of Nomad's API into the items of a job file.
//!
//! A field that no table names keeps its name, in snake case. So one that Piton does not know is
//! refused like any unknown setting, unless it is empty.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::error::{Problem, Result, refuse};
use crate::lang::{Content, Item};

const MAX_DEPTH: usize = 16;

/// Each field with its name in a job file. Where that depends on the block, the block comes first.
pub const RENAMED: &str = "TaskGroups:group Tasks:task Constraints:constraint Affinities:affinity \
    Spreads:spread LTarget:attribute RTarget:value Operand:operator Services:service Checks:check \
    PortLabel:port TaskName:task Networks:network ReservedPorts:port DynamicPorts:port \
    port.Value:static MBits:mbits Devices:device MemoryMB:memory MemoryMaxMB:memory_max DiskMB:disk \
    SecretsMB:secrets SizeMB:size RestartPolicy:restart ReschedulePolicy:reschedule LogConfig:logs \
    MaxFileSizeMB:max_file_size Artifacts:artifact GetterSource:source GetterOptions:options \
    GetterHeaders:headers GetterMode:mode GetterInsecure:insecure RelativeDest:destination \
    Templates:template SourcePath:source DestPath:destination EmbeddedTmpl:data \
    LeftDelim:left_delimiter RightDelim:right_delimiter Envvars:env ErrMissingKey:error_on_missing_key \
    Volumes:volume VolumeMounts:volume_mount SELinuxLabel:selinux_label CSIPluginConfig:csi_plugin \
    ScalingPolicies:scaling task.Secrets:secret Identities:identity Actions:action \
    ParameterizedJob:parameterized periodic.Spec:cron periodic.Specs:crons";
/// These are nanoseconds.
pub const DURATIONS: &str = "KillTimeout ShutdownDelay Interval Delay MaxDelay Timeout Grace Splay \
    VaultGrace wait.Min wait.Max HealthTimeout TTL Stagger MinHealthyTime HealthyDeadline \
    ProgressDeadline StopAfterClientDisconnect MaxClientDisconnect LostAfter";
/// Maps whose keys are the user's own.
pub const VERBATIM: &str = "Meta CanaryMeta TaggedAddresses task.Env task.Config GetterOptions \
    GetterHeaders Header cni.Args secret.Config secret.Env";
/// Zero or `false` stands for "unset", except in these.
const KEPT_WHEN_ZERO: &str = "Count Attempts Unlimited vault.Env Enabled restart.Delay \
    reschedule.Delay Splay Grace KillTimeout Uid Gid MaxParallel MinHealthyTime \
    ProgressDeadline update.Canary AutoPromote AutoRevert";
/// What Nomad's servers add to a job.
const OF_SERVERS: &str = "job.Status job.StatusDescription job.Stable job.Version job.SubmitTime \
    job.CreateIndex job.ModifyIndex job.JobModifyIndex job.NomadTokenID job.VersionTag periodic.SpecType";
/// Each block with the field that holds its label.
pub const LABELS: &str =
    "job:ID group:Name task:Name volume:Name port:Label device:Name action:Name secret:Name";

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// With or without the `Job` around it.
pub fn job(text: &str) -> Result<Item> {
    if let Some(at) = text.find(piton_spec::secret::REDACTED) {
        refuse!(at, "`job inspect` has hidden this value", "write the real one here");
    }
    let top: Fields = serde_json::from_str(text).map_err(|error| {
        let line = text.split_inclusive('\n').take(error.line().saturating_sub(1));
        let at = line.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
        Problem::new(
            at,
            "this is not valid JSON",
            "check the quotes, commas and brackets up to here",
        )
    })?;
    let job = match top.get("Job") {
        Some(job) => fields(job),
        None => top.contains_key("TaskGroups").then_some(top),
    };
    let Some(job) = job else {
        refuse!(0, "this JSON holds no job", "write it as `nomad job run -output` does, or in HCL");
    };
    Adapter { text }.block("job", 0, job, 0)
}

struct Adapter<'a> {
    text: &'a str,
}

impl Adapter<'_> {
    fn block(&self, name: &str, at: usize, mut fields: Fields, depth: usize) -> Result<Item> {
        if depth > MAX_DEPTH {
            refuse!(at, "this is nested more than {MAX_DEPTH} levels deep", "flatten it");
        }
        let label = lookup(LABELS, "", name)
            .and_then(|field| fields.remove(field).map(value).filter(|it| !it.is_null()));
        let label =
            label.or_else(|| fields.get("Name").copied().map(value).filter(|_| name == "job"));
        let mut items = Vec::new();
        for (field, raw) in fields.into_iter().filter(|(field, _)| !has(OF_SERVERS, name, field)) {
            self.field(name, &field, raw, depth, &mut items)?;
        }
        items.sort_by_key(|item| item.at);
        let labels = label.iter().filter_map(Value::as_str).map(String::from).collect();
        Ok(Item { name: name.into(), labels, at, content: Content::Body(items) })
    }

    fn field(
        &self,
        block: &str,
        field: &str,
        raw: &RawValue,
        depth: usize,
        items: &mut Vec<Item>,
    ) -> Result<()> {
        let name = lookup(RENAMED, block, field).map_or_else(|| snake_case(field), String::from);
        let plain = value(raw);
        let is_zero = plain == false || plain == 0;
        let inner: Vec<&RawValue> = match &plain {
            Value::Null => return Ok(()),
            Value::String(text) if text.is_empty() => return Ok(()),
            _ if is_zero && !has(KEPT_WHEN_ZERO, block, field) => return Ok(()),
            Value::Object(_) if field == "Volumes" => {
                fields(raw).into_iter().flat_map(Fields::into_values).collect()
            }
            Value::Object(_) if !has(VERBATIM, block, field) => vec![raw],
            Value::Array(list) if list.iter().all(Value::is_object) => {
                serde_json::from_str(raw.get()).unwrap_or_default()
            }
            _ => {
                let is_duration = plain.is_number() && has(DURATIONS, block, field);
                let value = if is_duration { format!("{plain}ns").into() } else { plain };
                items.push(Item::attribute(name, self.place(raw), value));
                return Ok(());
            }
        };
        for raw in inner {
            items.push(self.block(
                &name,
                self.place(raw),
                fields(raw).unwrap_or_default(),
                depth + 1,
            )?);
        }
        Ok(())
    }

    fn place(&self, raw: &RawValue) -> usize {
        raw.get().as_ptr().addr() - self.text.as_ptr().addr()
    }
}

fn fields(raw: &RawValue) -> Option<Fields<'_>> {
    serde_json::from_str(raw.get()).ok()
}

/// What cannot be held as a value, such as a huge number, stays text, which its setting then refuses.
fn value(raw: &RawValue) -> Value {
    serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().into())
}

fn is_meant(entry: &str, block: &str, field: &str) -> bool {
    entry == field || entry.split_once('.') == Some((block, field))
}

pub fn has(table: &str, block: &str, field: &str) -> bool {
    table.split(' ').any(|entry| is_meant(entry, block, field))
}

pub fn lookup(table: &'static str, block: &str, field: &str) -> Option<&'static str> {
    let mut entries = table.split(' ').filter_map(|entry| entry.split_once(':'));
    entries.find(|(entry, _)| is_meant(entry, block, field)).map(|(_, name)| name)
}

/// `TLSSkipVerify` becomes `tls_skip_verify`.
fn snake_case(field: &str) -> String {
    let letters: Vec<char> = field.chars().collect();
    let mut name = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let ends_word = |other: Option<&char>| other.is_some_and(|it| it.is_lowercase());
        if at > 0
            && letter.is_uppercase()
            && (ends_word(letters.get(at - 1)) || ends_word(letters.get(at + 1)))
        {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}
