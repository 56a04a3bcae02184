hook "volume-check" {
  source = "hook.wasm"
  grant {
    programs = {
      open  = ["/usr/bin/test", "!", "-e", "{staging_path}/damaged"]
      close = ["/bin/sync", "--file-system", "{staging_path}"]
    }
  }
}

job "db" {
  group "db" {
    volume "data" { source = "data" }
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
    }
  }
}

case "a sound volume passes" {
  call "post-stage" {}
  call "pre-unstage" {}
}

case "a damaged volume is held back" {
  files = { "/volumes/data/damaged" = "" }
  call "post-stage" {
    outcome = "failed"
    error   = "`open` exited with code 1"
  }
}
