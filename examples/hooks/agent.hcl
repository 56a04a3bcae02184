# Six hooks in six languages. They expect the servers that they call at 127.0.0.1:9000.

hook "catalog" {
  source = "catalog/hook.wasm"
  grant { http = ["config:url"] }
  config = { url = "http://127.0.0.1:9000/jobs" }
}

hook "shards" {
  source = "shards/hook.wasm"
  grant {
    http      = ["config:url"]
    resources = ["catalog"]
  }
  config = { url = "http://127.0.0.1:9000/datasets" }
}

hook "flags" {
  source = "flags/hook.wasm"
  grant {
    http      = ["config:url"]
    resources = ["catalog"]
  }
  config = { url = "http://127.0.0.1:9000/teams" }
}

hook "crash-count" {
  source = "crash-count/hook.wasm"
  grant { env = true }
}

hook "resource-env" {
  source = "resource-env/hook.wasm"
  grant {
    env       = true
    resources = ["shards", "flags", "crash-count"]
  }
  config = {
    SHARDS         = { key = "shards/assignment", field = "shards", default = "" }
    FLAGS          = { key = "flags/current", field = "enabled" }
    LAST_EXIT_CODE = { key = "crash-count/$${NOMAD_TASK_NAME}", field = "code", default = "none" }
  }
}

hook "billing" {
  source = "billing/hook.wasm"
  grant {
    http      = ["config:url"]
    resources = ["catalog"]
  }
  config = { url = "http://127.0.0.1:9000/bills", account_from = "catalog/entry" }
}
