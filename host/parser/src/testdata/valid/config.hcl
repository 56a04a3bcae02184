data_dir        = "data"
log_level       = "debug"
metrics_address = "127.0.0.1:9464"

node {
  datacenter    = "eu-1"
  dynamic_ports = "21000-21999"

  meta {
    rack = "r7"
  }
}

tasks {
  allow_raw_exec = false
}

host_volume "certs" {
  path      = "/etc/ssl/certs"
  read_only = true
}

images {
  max_layer_bytes = "1GiB"
}

hook "owner" {
  source     = "./hooks/owner.wasm"
  order      = 50
  on_failure = "ignore"
  memory     = "64MiB"
  select { job = "db-*" }
  grant { volumes = "write" }
  config = { uid = 999, modes = { data = "0700" } }
  secret "token" { env = "TOKEN" }
}

hook "template" {
  enabled = false

  config {
    uid = 999
    modes { data = "0700" }
  }
}
