//! The Container Storage Interface. Messages that hold secrets or mount flags print no fields.

tonic::include_proto!("csi.v1");

/// What the bundled plugin calls itself, under whichever id it runs.
pub const BUNDLED_PLUGIN_NAME: &str = "local.csi.piton";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_and_mount_flags_are_never_printed() {
        let request = DeleteVolumeRequest {
            secrets: [("key".into(), "hunter2".into())].into(),
            ..Default::default()
        };
        let mount = volume_capability::AccessType::Mount(volume_capability::MountVolume {
            mount_flags: vec!["password=hunter2".into()],
            ..Default::default()
        });
        assert_eq!(
            format!("{request:?} {mount:?}"),
            "DeleteVolumeRequest { .. } Mount(MountVolume { .. })"
        );
    }
}
