hook "shards" {
  source = "hook.wasm"
}

case "each allocation gets every third shard" {
  job "index" {
    group "workers" {
      count = 3
      meta { shards = 8 }
      task "worker" {
        driver = "exec"
        config { command = "/bin/true" }
      }
    }
  }
  index = 1
  call "admit" {}
  call "prerun" {
    resources = { "shards/assignment" = { shards = [1, 4, 7], total = 8 } }
  }
}

case "a job with fewer shards than allocations is refused" {
  job "index" {
    group "workers" {
      count = 3
      meta { shards = 2 }
      task "worker" {
        driver = "exec"
        config { command = "/bin/true" }
      }
    }
  }
  call "admit" {
    outcome = "failed"
    error   = "group workers: meta.shards must be a number from 3 to 4096"
  }
}

case "a job without shards is left alone" {
  call "prerun" {
    resources = { "shards/assignment" = null }
  }
}
