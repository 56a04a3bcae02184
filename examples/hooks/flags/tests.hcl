hook "flags" {
  source = "hook.wasm"
  grant {
    http      = ["config:url"]
    resources = ["catalog"]
  }
  config = { url = "https://flags.example/teams" }
}

case "the last flags stand while the server is away" {
  resources = { "catalog/entry" = { team = "search" } }
  stub "http" { error = "connection refused" }

  call "prestart" {
    outcome = "recoverable"
  }
  call "prestart" {
    stub "http" {
      when    = { url = "*/teams/search" }
      returns = { body = [{ name = "fuzzy", enabled = true }, { name = "beta", enabled = false }] }
    }
    resources = { "flags/current" = { enabled = ["fuzzy"] } }
  }
  call "prestart" {
    events    = ["keeping the last flags: flags.example: connection refused"]
    resources = { "flags/current" = { enabled = ["fuzzy"] } }
  }
}

case "a malformed answer names the field" {
  resources = { "catalog/entry" = { team = "search" } }
  stub "http" { returns = { body = [{ name = "fuzzy", enabled = "yes" }] } }
  call "prestart" {
    outcome = "failed"
    error   = "flags.0.enabled"
  }
}
