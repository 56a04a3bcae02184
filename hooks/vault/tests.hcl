hook "vault" {
  config = { address = "https://vault.example", allowed_policies = ["app"] }
}

job "example" {
  group "app" {
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
      vault { policies = ["app"] }
    }
  }
}

stub "call.secret" { returns = "s.agent" }

case "a sealed Vault gives the task no token" {
  stub "http" { returns = { status = 503, body = { errors = ["Vault is sealed"] } } }
  call "prestart" {
    outcome = "retry"
    error   = "Vault is sealed"
    env     = {}
  }
}
