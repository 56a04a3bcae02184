type      = "csi"
id        = "starts"
name      = "starts"
plugin_id = "local"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
