# A one-node Nomad on loopback, with Piton as its only plugin. Start it from this directory.
data_dir             = "/opt/piton-example/nomad"
plugin_dir           = "/opt/piton-example/plugins"
bind_addr            = "127.0.0.1"
disable_update_check = true

plugin "piton" {
  args = ["nomad-driver"]

  config {
    data_dir    = "/opt/piton-example/piton"
    config_file = "hooks.hcl"
  }
}

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

server {
  enabled          = true
  bootstrap_expect = 1
}

client {
  enabled                 = true
  network_interface       = "lo"
  cpu_total_compute       = 100000
  gc_max_allocs           = 5000
  gc_disk_usage_threshold = 99

  host_volume "notes" {
    path = "/opt/piton-example/notes"
  }

  # With these and the `consul` block, Nomad probes for no cloud metadata, Consul or Vault.
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "piton"
  }
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
