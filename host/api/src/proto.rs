//! Code generated from `proto/piton.proto`.

/// The agent's API. Its replies serialize to JSON under Nomad's field names.
pub mod api {
    tonic::include_proto!("piton.v1");

    /// The encoded descriptors, for gRPC reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
}

fn as_base64<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    use base64::Engine;
    serializer.serialize_str(&base64::engine::general_purpose::STANDARD.encode(bytes))
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::field_descriptor_proto::Label;

    use super::api;

    #[test]
    fn json_has_the_field_names_of_nomad() {
        let volume = serde_json::to_value(api::Volume::default()).unwrap();
        for name in ["ID", "PluginID", "ExternalID", "CurrentReaders", "NodesHealthy"] {
            assert!(volume.get(name).is_some(), "{name} is missing from {volume}");
        }
        let resource = api::Resource {
            key: "a/b".into(),
            value: b"hi".into(),
            version: 1,
            ..Default::default()
        };
        let json = serde_json::to_string(&resource).unwrap();
        assert_eq!(json, r#"{"Key":"a/b","Value":"aGk=","Version":1,"Task":"","Holder":""}"#);
    }

    /// One line for each call and each field.
    fn api_listing() -> Vec<String> {
        let files = prost_types::FileDescriptorSet::decode(api::DESCRIPTORS).unwrap().file;
        let mut lines = Vec::new();
        for call in files.iter().flat_map(|it| &it.service).flat_map(|it| &it.method) {
            let stream = |is_stream| if is_stream { "stream " } else { "" };
            let (takes, gives) = (stream(call.client_streaming()), stream(call.server_streaming()));
            let (name, input, output) = (call.name(), call.input_type(), call.output_type());
            lines.push(format!("{name}({takes}{input}) {gives}{output}"));
        }
        let outer = files.iter().flat_map(|it| &it.message_type);
        for message in outer.flat_map(|it| std::iter::once(it).chain(&it.nested_type)) {
            lines.extend(message.field.iter().map(|field| {
                let (name, number) = (field.name(), field.number());
                let label = match (field.label(), field.oneof_index) {
                    (Label::Repeated, _) => "repeated ",
                    (_, Some(_)) if field.proto3_optional() => "optional ",
                    (_, Some(_)) => "one of ",
                    (_, None) => "",
                };
                let kind = format!("{label}{:?}{}", field.r#type(), field.type_name());
                format!("{}.{name} = {number}: {kind}", message.name())
            }));
        }
        lines.iter().map(|line| line.replace("piton.v1.", "")).collect()
    }

    #[test]
    fn the_api_keeps_every_call_and_field_that_was_released() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/frozen/api.txt");
        let (released, current) = (std::fs::read_to_string(path).unwrap(), api_listing());
        let gone: Vec<_> =
            released.lines().filter(|it| !current.iter().any(|now| now == it)).collect();
        assert!(
            gone.is_empty(),
            "these are gone: {gone:#?}\nThe API is now:\n{}",
            current.join("\n")
        );
    }
}
