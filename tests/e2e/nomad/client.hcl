client {
  enabled                 = true
  servers                 = ["127.0.0.1:4647"]
  network_interface       = "lo"
  cpu_total_compute       = 100000
  gc_max_allocs           = 5000
  gc_disk_usage_threshold = 99

  # By default a client probes for cloud metadata, Consul and Vault.
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "piton"
  }
}

# Without this, Nomad asks no driver for stats. No sink is set, so they stay in its memory.
telemetry {
  publish_allocation_metrics = true
}
