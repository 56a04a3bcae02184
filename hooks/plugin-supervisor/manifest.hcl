name    = "plugin-supervisor"
version = "0.1.0"
summary = "Prepares, probes, registers and restarts CSI plugin tasks"

order        = 20
timeout      = "1m"
cleanup_wait = "10m"

only_with = ["csi_plugin"]

wants {
  plugins = true
  env     = true
  mounts  = true
  restart = true
}
