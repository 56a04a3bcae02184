hook "unpack" {
  source = "hook.wasm"
  grant {
    http  = ["127.0.0.1:1"]
    files = "write"
  }
}

case "a task without the block is left alone" {
  call "prestart" { outcome = "skipped" }
}

case "a server that is down is tried again" {
  job "site" {
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
      unpack { url = "http://127.0.0.1:1/site.tar.gz" }
    }
  }
  call "prestart" { outcome = "recoverable" }
}
