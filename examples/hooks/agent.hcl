hook "shards" {
  source = "shards/hook.wasm"
}

hook "crash-count" {
  source = "crash-count/hook.wasm"
  grant { env = true }
}

hook "resource-env" {
  source = "resource-env/hook.wasm"
  grant {
    env       = true
    resources = ["shards", "crash-count"]
  }
  config = {
    SHARDS         = { key = "shards/assignment", field = "shards", default = "" }
    LAST_EXIT_CODE = { key = "crash-count/$${NOMAD_TASK_NAME}", field = "code", default = "none" }
  }
}
