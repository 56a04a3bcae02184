hook "network" {}

job "example" {
  group "app" {
    network { mode = "bridge" }
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
    }
  }
}

stub "networks.check-plugin" {}
stub "networks.has-program" { returns = true }
stub "networks.create" {}
stub "networks.delete" {}

case "a network that could not be connected is still owed its cleanup" {
  call "prerun" {
    stub "networks.run-plugin" { returns = { code = 1, stdout = { code = 7, msg = "no addresses are left" } } }
    outcome = "recoverable"
    error   = "no addresses are left"
  }
  call "settle" {
    stub "networks.run-plugin" { when = { command = "DEL" } }
    debts = []
  }
}
