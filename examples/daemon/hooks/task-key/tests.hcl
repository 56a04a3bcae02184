hook "task-key" {
  source = "../task-key.wasm"
  grant {
    env        = true
    resources  = ["volume-key"]
    interfaces = ["acme:keys/service"]
  }
}

case "the task gets its volume's key, or the service's refusal" {
  node_resources = { "volume-key/default/data" = "\"key-1\"" }
  call "prestart" {
    stub "acme:keys/service.fetch" { returns = "0123" }
    called = [{ function = "acme:keys/service.fetch", id = "key-1" }]
    env    = { VOLUME_KEY = "0123" }
  }
  call "prestart" {
    stub "acme:keys/service.fetch" { error = "no claim" }
    outcome = "failed"
    error   = "no claim"
  }
}
