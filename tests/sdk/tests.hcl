# Each SDK's hook in this folder passes these cases. It uses each shape of value that the WIT has.

hook "tour" {
  source = "hook.wasm"
  grant {
    env          = true
    exec         = true
    csi          = true
    networks     = true
    patch_launch = ["argv"]
    programs     = { tool = ["/bin/false"] }
    http         = ["service.example"]
  }
  config = { act = "tour" }
}

job "example" {
  group "app" {
    volume "data" {
      type            = "csi"
      source          = "db"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
      volume_mount {
        volume           = "data"
        destination      = "/data"
        propagation_mode = "host-to-task"
      }
    }
  }
}

case "values of every shape cross both ways" {
  stub "task-exec.run" { returns = { code = 3, stdout = "out" } }
  stub "programs.run" { returns = { stderr = "err" } }
  stub "storage.users" { returns = [{ allocation = "other", read_only = true }] }
  stub "ownership.task-user" { returns = [7, 8] }
  stub "csi.stage" { error = { plugin = { code = 14, message = "away" } } }
  stub "networks.resolver" { returns = "resolver" }
  stub "http" { returns = { status = 201, headers = { x-reply = "yes" }, body = { word = "é" } } }
  call "prestart" {
    exit { code = 9 }
    called = [
      { function = "task-exec.run", argv = ["a", "b"] },
      { function = "programs.run", values = { key = "value" }, stdin = "in" },
      "csi.claim", "csi.stage", "networks.delete",
      { function = "http", method = "POST", headers = { x-ask = "please" }, body = { n = 1 } },
    ]
    documents = { "launch.argv" = ["/bin/env", "/bin/true"] }
    resources = {
      "tour/seen" = {
        task     = ["main", "main", 9, true, false]
        job      = "example"
        state    = [true, "kept"]
        swaps    = [true, false, true]
        outputs  = [3, "out", "err"]
        user     = ["other", true, 7, 8]
        csi      = [14, true, true]
        resolver = "resolver"
        http     = [201, "yes", "é"]
      }
    }
  }
}

case "a refusal names its grant" {
  hook "tour" {
    config = { act = "fetch" }
    grant {}
  }
  call "prestart" {
    outcome = "failed"
    error   = "grant { http = [\"service.example:443\"] }"
  }
}

case "a server that is away is recoverable" {
  hook "tour" { config = { act = "fetch" } }
  stub "http" { error = "timed out" }
  call "prestart" {
    outcome = "recoverable"
    error   = "service.example: timed out"
  }
}

case "a retry keeps its reason" {
  hook "tour" { config = { act = "retry" } }
  call "prestart" {
    outcome = "retry"
    error   = "not yet"
  }
}

case "a wrong setting is named" {
  hook "tour" { config = { act = 1 } }
  call "prestart" {
    outcome = "failed"
    error   = "config.act"
  }
}

case "an unknown setting is named" {
  hook "tour" { config = { act = "retry", tpyo = 1 } }
  call "prestart" {
    outcome = "failed"
    error   = "tpyo"
  }
}
