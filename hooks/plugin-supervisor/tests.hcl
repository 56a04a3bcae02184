hook "plugin-supervisor" {}

job "example" {
  group "app" {
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
      csi_plugin {
        id             = "disks"
        type           = "node"
        health_timeout = "30s"
      }
    }
  }
}

stub "task.uptime-ms" { returns = 100 }

case "a ready plugin is read and registered" {
  stub "plugins.probe" { returns = true }
  stub "plugins.read-identity" {}
  stub "plugins.read-node" {}
  stub "plugins.register" {}
  call "tick" {
    called = ["plugins.probe", "plugins.read-identity", "plugins.read-node", "plugins.register"]
    tick   = true
  }
}

case "one that never gets ready is restarted" {
  stub "plugins.probe" { error = { busy = "no socket" } }
  stub "task-control.restart" {}
  call "tick" {
    called = ["plugins.probe"]
  }
  call "tick" {
    stub "task.uptime-ms" { returns = 30000 }
    called = ["plugins.probe", { function = "task-control.restart", reason = "*no socket", failure = true }]
  }
}

case "a registered one is only marked" {
  stub "plugins.probe" { returns = false }
  stub "plugins.registered" { returns = true }
  call "tick" {
    called = ["plugins.probe", { function = "plugins.set-unhealthy", reason = "*not ready" }]
  }
}
