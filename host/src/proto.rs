//! Code generated from `proto/`.

/// The Container Storage Interface. Messages that hold secrets or mount flags print no fields.
pub mod csi {
    tonic::include_proto!("csi.v1");
}

/// The agent's API. Its replies serialize to JSON under Nomad's field names.
pub mod api {
    tonic::include_proto!("piton.v1");

    /// The encoded descriptors, for gRPC reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/piton.v1.bin"));
}

fn as_base64<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    use base64::Engine;
    serializer.serialize_str(&base64::engine::general_purpose::STANDARD.encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::{api, csi};

    #[test]
    fn json_has_the_field_names_of_nomad() {
        let volume = serde_json::to_value(api::Volume::default()).unwrap();
        for name in ["ID", "PluginID", "ExternalID", "CurrentReaders", "NodesHealthy"] {
            assert!(volume.get(name).is_some(), "{name} is missing from {volume}");
        }
        let resource = api::Resource { key: "a/b".into(), value: b"hi".into(), version: 1 };
        let json = serde_json::to_string(&resource).unwrap();
        assert_eq!(json, r#"{"Key":"a/b","Value":"aGk=","Version":1}"#);
    }

    #[test]
    fn secrets_and_mount_flags_are_never_printed() {
        let request = csi::DeleteVolumeRequest {
            secrets: [("key".into(), "hunter2".into())].into(),
            ..Default::default()
        };
        let mount =
            csi::volume_capability::AccessType::Mount(csi::volume_capability::MountVolume {
                mount_flags: vec!["password=hunter2".into()],
                ..Default::default()
            });
        assert_eq!(
            format!("{request:?} {mount:?}"),
            "DeleteVolumeRequest { .. } Mount(MountVolume { .. })"
        );
    }
}
