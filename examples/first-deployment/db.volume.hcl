type      = "csi"
id        = "db"
name      = "db"
plugin_id = "local"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
