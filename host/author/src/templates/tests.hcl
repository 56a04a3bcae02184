# `piton hook test` runs these cases. This block also installs the hook in an agent's config.
hook "region" {
  source = "hook.wasm"
  grant { env = true }
  config = { region = "eu-1" }
}

case "it sets the region" {
  call "prestart" {
    env = { REGION = "eu-1" }
  }
}

case "it fails without the grant" {
  hook "region" {
    grant {}
  }
  call "prestart" {
    outcome = "failed"
    error   = "grant { env = true }"
  }
}
