type         = "csi"
id           = "data"
plugin_id    = "local"
capacity_max = "64MiB"

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}
