# A volume on the bundled CSI plugin, which the agent starts when it is first needed.
type      = "csi"
id        = "notes"
name      = "notes"
plugin_id = "local"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
