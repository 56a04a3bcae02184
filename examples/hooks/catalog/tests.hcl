hook "catalog" {
  source = "hook.wasm"
  grant { http = ["config:url"] }
  config = { url = "https://catalog.example/jobs" }
}

case "the job's entry becomes a resource" {
  stub "http" {
    returns = { body = { team = "search", dataset = "pages", owner = "not needed" } }
  }
  call "prerun" {
    called    = [{ function = "http", method = "GET", url = "https://catalog.example/jobs/example" }]
    resources = { "catalog/entry" = { team = "search", dataset = "pages" } }
  }
}

case "a job that is not listed fails, and an outage does not" {
  call "prerun" {
    stub "http" { returns = { status = 404 } }
    outcome = "failed"
    error   = "does not list the job \"example\""
  }
  call "prerun" {
    stub "http" { returns = { status = 503 } }
    outcome = "recoverable"
  }
  call "prerun" {
    stub "http" { error = "connection refused" }
    outcome = "recoverable"
    error   = "connection refused"
  }
}
