//! Code generated from `proto/`.

/// The Container Storage Interface. Messages that hold secrets or mount flags print no fields.
pub mod csi {
    tonic::include_proto!("csi.v1");
}

#[cfg(test)]
mod tests {
    use super::csi;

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
