hook "billing" {
  source = "hook.wasm"
  grant { http = ["config:url"] }
  config = { url = "http://127.0.0.1:1/bills" }
}

case "a bill stays owed until it is posted" {
  call "exited" {
    restarts = 2
    exit { cpu_time = "1.5s" }
    debts = ["main/2"]
  }
  call "settle" {
    stub "http" { returns = { status = 503 } }
    outcome = "retry"
    debts   = ["main/2"]
  }
  call "settle" {
    stub "http" {}
    called = [{ function = "http", method = "POST", body = { job = "example", cpu_ms = 1500 } }]
    debts  = []
  }
}
