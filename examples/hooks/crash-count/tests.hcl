hook "crash-count" {
  source = "hook.wasm"
  grant { env = true }
}

case "crashes in a row add up" {
  call "prestart" {
    env = { CRASH_COUNT = "0" }
  }
  call "exited" {
    exit { code = 1 }
  }
  call "exited" {
    restarts = 1
    exit { signal = "SIGSEGV" }
    resources = { "crash-count/main" = { crashes = 2, code = 139, run = 2 } }
  }
  call "prestart" {
    env = { CRASH_COUNT = "2" }
  }
}

case "a repeated call counts once" {
  call "exited" {
    exit { code = 1 }
  }
  call "exited" {
    exit { code = 1 }
    resources = { "crash-count/main" = { crashes = 1, code = 1, run = 1 } }
  }
}

case "a requested stop starts the count again" {
  resources = { "crash-count/main" = "{\"crashes\":3,\"code\":1,\"run\":3}" }
  call "prestart" {
    env = { CRASH_COUNT = "3" }
  }
  call "exited" {
    restarts = 3
    exit {
      signal    = "SIGINT"
      requested = true
    }
  }
  call "prestart" {
    env = { CRASH_COUNT = "0" }
  }
}
