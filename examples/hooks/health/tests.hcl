hook "health" {
  source = "hook.wasm"
  grant { own_ports = true }
}

job "web" {
  group "web" {
    network {
      port "http" { static = 1 }
    }
    task "server" {
      driver = "exec"
      config { command = "/bin/true" }
      health {
        port = "http"
        path = "/ready"
      }
    }
  }
}

case "a port that does not answer is unhealthy, and is checked again" {
  call "poststart" { tick = true }
  call "tick" {
    tick = true
    task_resources = {
      "health/health" = { healthy = false, reason = "the connection failed: 127.0.0.1:1: connection refused" }
    }
  }
}
