id = "db"
type = "csi"
plugin_id = "p"
capability {
  access_mode = "single-node-writer"
  attachment_mode = "file-system"
}
paramters {}
