hook "resource-env" {
  source = "hook.wasm"
  grant {
    env       = true
    resources = ["shards"]
  }
  config = {
    SHARDS = { key = "shards/assignment", field = "shards" }
    TOTAL  = { key = "shards/assignment", field = "total", default = "unknown" }
  }
}

case "a field becomes a variable, and a missing one takes its default" {
  resources = { "shards/assignment" = { shards = [1, 4, 7] } }
  call "prestart" {
    env = { SHARDS = "1,4,7", TOTAL = "unknown" }
  }
}

case "a missing resource without a default fails the task" {
  call "prestart" {
    outcome = "failed"
    error   = "SHARDS: no hook has written shards in shards/assignment"
  }
}

case "reading another hook's resources takes a grant" {
  hook "resource-env" {
    grant { env = true }
  }
  call "prestart" {
    outcome = "failed"
    error   = "resources = [\"shards\"]"
  }
}
