hook "secrets" {
  grant {
    http  = ["vault.example"]
    env   = true
    files = "write"
  }
  config = {
    vault   = { address = "https://vault.example" }
    secrets = [{ path = "{job}/db", key = "password", env = "DB_PASSWORD", file = "db" }]
  }
}

stub "call.secret" { returns = "s.token" }

case "a secret becomes a variable and a file" {
  stub "http" {
    when    = { url = "*/v1/secret/data/example/db", headers = { x-vault-token = "s.token" } }
    returns = { body = { data = { data = { password = "hunter2" } } } }
  }
  call "prestart" {
    env   = { DB_PASSWORD = "hunter2" }
    files = { "/secrets/db" = "hunter2" }
  }
}

case "an outage is recoverable, and a refusal is not" {
  call "prestart" {
    stub "http" { error = "connection refused" }
    outcome = "recoverable"
  }
  call "prestart" {
    stub "http" { returns = { status = 403 } }
    outcome = "failed"
  }
}
