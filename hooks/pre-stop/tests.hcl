hook "pre-stop" {
  grant {
    exec = true
    http = ["web.example"]
  }
  config = { command = ["/local/drain", "$${NOMAD_TASK_NAME}"] }
}

case "the command runs, and its failure is reported" {
  call "task-pre-kill" {
    stub "task-exec.run" {}
    called = [{ function = "task-exec.run", argv = ["/local/drain", "main"] }]
  }
  call "task-pre-kill" {
    stub "task-exec.run" { returns = { code = 3, stderr = "busy" } }
    outcome = "failed"
    error   = "exited with code 3, and said \"busy\""
  }
}

case "the HTTP call must succeed" {
  hook "pre-stop" {
    config = { http = { url = "http://web.example/drain", method = "post" } }
  }
  stub "http" { returns = { status = 500 } }
  call "task-pre-kill" {
    called  = [{ function = "http", method = "POST", url = "http://web.example/drain" }]
    outcome = "failed"
    error   = "status 500"
  }
}
