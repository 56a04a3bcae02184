id = "db"
type = "csi"
plugin_id = "p"
