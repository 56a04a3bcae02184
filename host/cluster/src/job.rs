//! From the job in an allocation to the one group of it that runs here, or to why it cannot.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use piton_lifecycle::{Node, Placement, SharedGroup, check_placement};
use piton_os::sync::blocking;
use piton_parser::{Diagnostic, JobDraft, JobInputs, SourceFile};
use piton_runtime::check_blocks;
use piton_spec::id::{AllocId, JobId};
use piton_spec::interfaces;
use serde_json::{Value, json};

use crate::assignment::Sent;
use crate::rpc::codec::{self, Bytes};

// What the servers act on, or the node does outside the job. Any other field goes to the parser,
// which refuses one that it does not know.
const OF_JOBS: &str = "Stop Region ParentID AllAtOnce NodePool Priority Constraints Affinities Spreads Update \
    Multiregion Periodic ParameterizedJob Dispatched DispatchIdempotencyToken Payload UI";
const OF_GROUPS: &str = "Count Update Migrate Constraints Scaling Disconnect ReschedulePolicy Affinities Spreads \
    StopAfterClientDisconnect MaxClientDisconnect PreventRescheduleOnLost";
const OF_TASKS: &str = "Constraints Affinities ScalingPolicies Actions";

/// Nomad takes 16 KiB.
const MAX_PAYLOAD_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Reviewed {
    pub group: Arc<SharedGroup>,
    /// What has no effect here.
    pub warnings: Vec<String>,
}

/// Reads it as a job file is read, and has hooks check and admit it.
pub async fn review(node: &Node, sent: &Sent) -> Result<Reviewed, String> {
    if sent.group()["EphemeralDisk"]["Migrate"] == true {
        return Err("moving an ephemeral disk between nodes is not supported; replace `migrate` with `sticky`, or use a CSI volume".into());
    }
    let (file, owned) =
        (SourceFile::new("job", for_the_parser(sent).to_string()), node.hooks.owners().owned());
    let parsed =
        blocking(move || JobDraft::parse_despite_problems(&file, &JobInputs::default(), owned))
            .await;
    let mut draft = parsed.map_err(|error| without_place(&error.to_string()))?;

    let job = Arc::make_mut(&mut draft.job);
    let number = |value: &Value| value.as_u64().and_then(|it| it.try_into().ok());
    job.header.id = JobId::new(sent.job["ID"].as_str().unwrap_or_default())
        .map_err(|error| format!("{error}; rename the job"))?;
    job.header.payload = payload(&sent.job["Payload"])?;
    job.priority = number(&sent.job["Priority"]).unwrap_or(job.priority);
    job.groups.iter_mut().for_each(|it| it.count = number(&sent.group()["Count"]).unwrap_or(1));

    let remarks = check_blocks(&node.hooks, &draft).await;
    let problems: Vec<_> = remarks
        .errors
        .iter()
        .chain(&remarks.lacks)
        .map(|it: &Diagnostic| without_place(&it.to_string()))
        .collect();
    let (true, [group]) = (problems.is_empty(), &draft.job.groups[..]) else {
        return Err(problems.join(". "));
    };
    node.admit(draft.job.clone())
        .await
        .map_err(|it| format!("hook \"{}\" refused the job: {}", it.hook, it.cause))?;
    let warnings = remarks.warnings.iter().map(|it| without_place(it)).collect();
    Ok(Reviewed { group: SharedGroup::of(&draft.job, group), warnings })
}

/// Gives a placement its group, and the ports that the scheduler chose.
pub fn place(
    node: &Node,
    mut placement: Placement,
    group: &Arc<SharedGroup>,
    sent: &Sent,
) -> Result<Placement, String> {
    (placement.lineage, placement.job_version) = sent.version();
    placement.is_canary = sent.deployment_status["Canary"] == true;
    placement.previous = AllocId::new(&*sent.previous_allocation).ok();
    for port in group.job.groups.iter().flat_map(|it| &it.ports) {
        let (number, address) = sent
            .port(port)
            .ok_or_else(|| format!("the servers chose no port for {:?}", port.label))?;
        placement.ports.insert(port.label.clone(), number);
        let address = address.filter(interfaces::is_own);
        placement.addresses.extend(address.map(|it| (port.label.clone(), it)));
    }
    let placement = placement.resolve(group, &node.facts, &node.config.node)?;
    match check_placement(node, &placement)?.into_iter().next() {
        Some((_, why)) => Err(why),
        None => Ok(placement),
    }
}

fn for_the_parser(sent: &Sent) -> Value {
    let mut group = sent.group().clone();
    clear(&mut group, OF_GROUPS);
    for task in items(&mut group, "Tasks") {
        clear(task, OF_TASKS);
        // Servers grant `memory_max` only where oversubscription is on.
        let granted = &sent.allocated_resources["Tasks"][task["Name"].as_str().unwrap_or_default()];
        if let Some(most) = task.pointer_mut("/Resources/MemoryMaxMB") {
            most.clone_from(&granted["Memory"]["MemoryMaxMB"]);
        }
    }
    let mut job = sent.job.clone();
    clear(&mut job, OF_JOBS);
    if let Some(fields) = job.as_object_mut() {
        // A job file cannot have the id of a job that was launched.
        fields.extend([("ID".into(), json!("job")), ("TaskGroups".into(), json!([group]))]);
    }
    json!({ "Job": job })
}

/// Removes these fields, and those that servers add with values that ask for nothing.
fn clear(block: &mut Value, names: &str) {
    items(block, "Services").for_each(|service| clear(service, "Namespace"));
    let Some(fields) = block.as_object_mut() else { return };
    fields.retain(|name, value| match &**name {
        "Identity" => value["Env"] == true || value["File"] == true,
        _ => !names.split(' ').any(|it| it == name),
    });
}

fn items<'a>(block: &'a mut Value, name: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    block.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Servers keep it compressed.
fn payload(field: &Value) -> Result<Option<String>, String> {
    let Bytes(packed) = codec::decode::<Option<Bytes>>(field.clone())?.unwrap_or_default();
    if packed.is_empty() {
        return Ok(None);
    }
    let fits = snap::raw::decompress_len(&packed).is_ok_and(|bytes| bytes <= MAX_PAYLOAD_BYTES);
    let bytes = fits.then(|| snap::raw::Decoder::new().decompress_vec(&packed).ok()).flatten();
    let bytes = bytes.ok_or("the job's payload cannot be read")?;
    Ok((!bytes.is_empty()).then(|| BASE64_STANDARD.encode(bytes)))
}

/// Nobody has the text that a line and a column would refer to.
fn without_place(remarks: &str) -> String {
    let lines = remarks.lines().map(|line| {
        line.strip_prefix("job:").and_then(|it| it.split_once(' ')).map_or(line, |(_, rest)| rest)
    });
    Vec::from_iter(lines).join(". ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(later_field: Value) -> Result<JobDraft, String> {
        let task = json!({ "Name": "t", "Driver": "exec", "Config": { "command": "true" }, "FromTheFuture": later_field });
        let job = json!({ "ID": "a", "Name": "a", "NodePool": "x", "TaskGroups": [{ "Name": "g", "Count": 9, "Tasks": [task] }] });
        let text =
            for_the_parser(&Sent { job, task_group: "g".into(), ..Sent::default() }).to_string();
        let parsed = JobDraft::parse(
            &SourceFile::new("job", text),
            &JobInputs::default(),
            Default::default(),
        );
        parsed.map_err(|error| without_place(&error.to_string()))
    }

    #[test]
    fn a_field_that_is_unknown_is_refused_unless_it_is_unset() {
        for unset in [json!(0), json!(""), json!(false), Value::Null] {
            assert!(parse(unset).unwrap().warnings.is_empty());
        }
        for set in [json!(1), json!("x"), json!({ "A": true })] {
            let error = parse(set).err().unwrap();
            assert!(error.contains("from_the_future") && !error.contains("job:"), "{error}");
        }
    }
}
