//! Gives a task a volume that is made for its allocation, and destroyed after it.

use piton_hook::debts::{self, Due};
use piton_hook::patches::{self, Operation};
use piton_hook::{Result, Validation, documents, storage};
use serde_json::json;

piton_hook::export!(
    validate = validate,
    mutate = |_| add_volumes(),
    prerun = |_| create_volumes(),
    settle = |debt| storage::delete_volume(&debt.name()),
);

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Scratch {
    destination: String,
    size: Option<String>,
}

fn validate(validation: &Validation) -> Result {
    validation.parse_block::<Scratch>()?.map_or_else(piton_hook::no_config, |_| Ok(()))
}

/// Each block, with a label that no other in its group has.
fn blocks() -> Result<Vec<(String, documents::Block<Scratch>)>> {
    let mut labelled = Vec::<(String, documents::Block<Scratch>)>::new();
    for block in documents::blocks("scratch")? {
        let earlier = labelled.iter().filter(|(_, it)| it.group == block.group).count();
        labelled.push((format!("scratch-{earlier}"), block));
    }
    Ok(labelled)
}

fn add_volumes() -> Result {
    for (label, block) in blocks()? {
        let (Some(group), Some(task)) = (&block.group, &block.task) else { continue };
        let volume = json!({
            "type": "csi",
            "source": format!("{label}-${{NOMAD_ALLOC_ID}}"),
            "access_mode": "single-node-writer",
            "attachment_mode": "file-system",
        });
        if !patches::job(Operation::Fill, &["group", group, "volume", &label], &volume)? {
            return Err(format!("the volume label {label:?} is this hook's; choose another").into());
        }
        let mounts = json!([{ "volume": label, "destination": block.body.destination }]);
        patches::job(Operation::Append, &["group", group, "task", task, "volume_mount"], &mounts)?;
    }
    Ok(())
}

fn create_volumes() -> Result {
    for (label, block) in blocks()? {
        debts::owe(&label, &[], Due::AllocationEnd)?;
        let settings = json!({ "plugin_id": "local", "capacity_max": block.body.size });
        storage::create_volume(&label, &settings.to_string())?;
    }
    Ok(())
}
