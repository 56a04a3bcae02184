hook "notify" {
  grant { http = ["hooks.example"] }
  config = { url = "https://hooks.example/piton" }
}

case "an exit is posted until the webhook takes it" {
  call "exited" {
    exit { code = 3 }
  }
  call "settle" {
    stub "http" { returns = { status = 502 } }
    outcome = "retry"
  }
  call "settle" {
    stub "http" { returns = { status = 204 } }
    called = [{ function = "http", body = { event = "task_exited", task = "main", exit = { code = 3 } } }]
    debts  = []
  }
}
