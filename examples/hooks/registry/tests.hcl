hook "registry" {
  source = "hook.wasm"
  grant { http = ["127.0.0.1:1"] }
  config = { url = "http://127.0.0.1:1/services" }
}

case "a registration that may have been made stays owed" {
  call "poststart" { tick = true }
  call "tick" { outcome = "failed" }
  call "settle" {
    outcome = "retry"
    error   = "the connection failed"
  }
}
