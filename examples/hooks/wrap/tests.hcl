hook "wrap" {
  source = "hook.wasm"
  grant { patch_launch = ["argv", "rlimits.core"] }
  config = { wrapper = ["/usr/bin/nice", "-n", "7"] }
}

case "the command is wrapped" {
  call "prestart" {
    documents = {
      "launch.argv"         = ["/usr/bin/nice", "-n", "7", "/bin/true"]
      "launch.rlimits.core" = { soft = 0, hard = 0 }
    }
  }
}

case "a misspelt setting is refused" {
  hook "wrap" {
    config = { wraper = [] }
  }
  call "validate" {
    outcome = "failed"
    error   = "unknown field `wraper`"
  }
}
