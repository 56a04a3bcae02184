# Nomad's client, for the comparisons. It stays on loopback, and asks
# nothing of cloud metadata services, Consul, Vault or the update service.
bind_addr            = "127.0.0.1"
disable_update_check = true

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

consul {
  auto_advertise   = false
  client_auto_join = false
  server_auto_join = false
}

client {
  enabled           = true
  network_interface = "lo"
  cni_path          = "/opt/cni/bin:/usr/lib/cni"

  # So that neither placement nor GC gets in the way of a hundred tasks.
  cpu_total_compute       = 100000
  gc_max_allocs           = 5000
  gc_disk_usage_threshold = 99

  options = {
    "driver.allowlist"     = "raw_exec,exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }

  # Nomad copies its chroot for every task. One file is the least that it can copy.
  chroot_env {
    "/bin/busybox" = "/bin/busybox"
  }
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
