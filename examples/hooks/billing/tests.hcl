hook "billing" {
  source = "hook.wasm"
  grant { http = ["127.0.0.1:1"] }
  config = { url = "http://127.0.0.1:1/bills" }
}

case "a bill stays owed until it is posted" {
  call "exited" {
    restarts = 2
    exit { cpu_time = "1.5s" }
    debts = ["main/2"]
  }
  call "settle" {
    outcome = "retry"
    debts   = ["main/2"]
  }
}
