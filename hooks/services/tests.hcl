hook "services" {}

job "example" {
  group "app" {
    network {
      port "web" { static = 8080 }
    }
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
      service {
        name     = "web"
        provider = "nomad"
        port     = "web"
        check {
          type     = "tcp"
          interval = "10s"
          timeout  = "1s"
        }
      }
    }
  }
}

stub "documents.allocation" {
  returns = {
    id      = "5f0c1a7e-8d3b-4c1e-9a42-7b6d2e90c3f1", name = "example.app[0]", index = 0, group = "app"
    address = "127.0.0.1", ports = { web = 8080 }, port_addresses = {}
    tasks   = { main = { running = true, restarts = 0, started_ms = 1 } }
    job_version = 0, job_lineage = "0123456789abcdef", created_ms = 1, canary = false, stopping = false
  }
}

case "a check probes the service's port" {
  stub "connections.probe" {}
  call "poststart" {}
  call "tick" {
    called = [{ function = "connections.probe", port = 8080 }]
  }
}
