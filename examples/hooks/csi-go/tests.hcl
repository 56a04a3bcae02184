hook "csi" {
  source = "hook.wasm"
  grant { csi = true }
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
    }
  }
}

case "a volume is set up in order, and released in reverse" {
  call "prerun" {
    called    = ["csi.claim", "csi.attach", "csi.stage", "csi.publish"]
    resources = { "csi/mounts" = { data = { volume = "db", read_only = false, block_device = false } } }
  }
  call "prerun" {
    called = ["csi.claim"]
  }
  call "postrun" {
    called = [
      { function = "csi.advance", step = "unpublishing" }, "csi.unpublish", "csi.unstage",
      { function = "csi.advance", step = "node-detached" }, "csi.detach",
      { function = "csi.advance", step = "controller-detached" }, "csi.free",
    ]
    resources = { "csi/mounts" = null }
  }
}

case "it leaves out what the plugin does not need, and what others still use" {
  stub "csi.needs-attach" { returns = false }
  stub "csi.other-users" { returns = 1 }
  call "prerun" {
    called = ["csi.claim", "csi.stage", "csi.publish"]
  }
  call "postrun" {
    called = ["csi.advance", "csi.unpublish", "csi.advance", "csi.advance", "csi.free"]
  }
}

case "a plugin that is away is tried again, from the step that failed" {
  stub "csi.stage" {
    error = { plugin = { code = 14, message = "unavailable" } }
    times = 1
  }
  call "prerun" {
    wait   = "1m"
    called = ["csi.claim", "csi.attach", "csi.stage", "csi.claim", "csi.stage", "csi.publish"]
  }
}

case "a wrong request fails with the fix, and a release never does" {
  call "prerun" {
    stub "csi.attach" { error = { plugin = { code = 16, message = "who?" } } }
    outcome = "failed"
    error   = "volume \"data\": who?; correct the volume's secrets"
  }
  call "postrun" {
    stub "csi.detach" { error = { plugin = { code = 16, message = "who?" } } }
    outcome = "retry"
  }
}

case "a volume in use is waited for" {
  stub "csi.claim" { error = { busy = "it has a writer" } }
  call "prerun" {
    outcome = "retry"
    error   = "it has a writer"
    called  = ["csi.claim"]
  }
}
