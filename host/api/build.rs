//! Generates the agent's API. Its messages are also `--json` output and the library's status types.

use piton_protogen::{Builder, DescriptorPool, Kind, MessageDescriptor};

/// The library's status types, which may gain fields without breaking an embedder.
const STATUS_TYPES: &str = "\
    Allocation Claim Collected ControllerInfo Debt Deployment DeploymentState Event Exit \
    FieldDiff FinishedRun GroupUpdates HealthReport Hook Job JobPlan JobVersion LaunchedJob \
    Lifecycle NodeInfo Patch Plugin PluginInstance Resource Resources ServiceCheck \
    ServiceRegistration Snapshot Span SubmitJobResponse Task TaskGroup TaskResources TaskState \
    TaskUsage Topology ValidateJobResponse Variable Volume VolumeResponse";

fn main() -> piton_protogen::Result {
    piton_protogen::compile(&["piton.proto"], with_json)
}

/// Makes the API's replies serializable, under the field names that Nomad uses.
fn with_json(mut builder: Builder, pool: &DescriptorPool) -> Builder {
    let is_reply = |message: &MessageDescriptor| {
        !message.is_map_entry()
            && !message.name().ends_with("Request")
            && !message.name().starts_with("Exec")
    };
    for message in pool.all_messages().filter(is_reply) {
        let path = format!(".{}", message.full_name());
        builder = builder.type_attribute(&path, "#[derive(serde::Serialize)]");
        if STATUS_TYPES.split(' ').any(|name| name == message.name()) {
            builder = builder.type_attribute(&path, "#[non_exhaustive]");
        }
        for field in message.fields() {
            let name: String = field.name().split('_').map(capitalize).collect();
            let encoding = match field.kind() {
                Kind::Bytes => r#", serialize_with = "super::as_base64""#,
                _ => "",
            };
            let attribute = format!("#[serde(rename = {name:?}{encoding})]");
            builder = builder.field_attribute(format!(".{}", field.full_name()), attribute);
        }
    }
    builder
}

fn capitalize(word: &str) -> String {
    let letters = if ["id", "pid", "oom", "mb"].contains(&word) { word.len() } else { 1 };
    word[..letters].to_uppercase() + &word[letters..]
}
