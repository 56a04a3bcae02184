name    = "services"
version = "0.1.0"
summary = "Registers a job's services, and runs their checks"

order = 900

# One tick may run several slow checks.
timeout = "10m"

block "service" { levels = ["group", "task"] }
only_with = ["service"]

wants {
  http           = ["*:*", "config:consul.address"]
  own_ports      = true
  unverified_tls = true
  exec           = true
  restart        = true
  resources      = ["network"]
}
