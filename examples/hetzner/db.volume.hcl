type      = "csi"
id        = "db"
name      = "db"
plugin_id = "hetzner"

# The smallest that Hetzner sells.
capacity_min = "10GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

mount_options {
  fs_type = "ext4"
}
