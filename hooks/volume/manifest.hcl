name    = "volume"
version = "0.1.0"
summary = "Mounts host and CSI volumes into tasks"

order = 30

only_with = ["volume_mount"]

wants {
  mounts    = true
  resources = ["csi"]
}
