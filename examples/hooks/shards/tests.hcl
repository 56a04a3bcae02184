hook "shards" {
  source = "hook.wasm"
  grant {
    http      = ["config:url"]
    resources = ["catalog"]
  }
  config = { url = "https://data.example/datasets" }
}

job "index" {
  group "workers" {
    count = 3
    task "worker" {
      driver = "exec"
      config { command = "/bin/true" }
    }
  }
}

case "each allocation gets every third shard" {
  index     = 1
  resources = { "catalog/entry" = { dataset = "pages" } }
  stub "http" {
    when    = { url = "*/datasets/pages" }
    returns = { body = { shards = ["f", "e", "d", "c", "b", "a"] } }
  }
  call "prerun" {
    resources = { "shards/assignment" = { shards = ["b", "e"], total = 6 } }
  }
}

case "it waits for a split, and refuses too few shards" {
  resources = { "catalog/entry" = { dataset = "pages" } }
  call "prerun" {
    stub "http" { returns = { status = 409 } }
    outcome = "retry"
  }
  call "prerun" {
    stub "http" { error = "connection refused" }
    outcome = "recoverable"
  }
  call "prerun" {
    stub "http" { returns = { body = { shards = ["a", "b"] } } }
    outcome = "failed"
    error   = "pages has 2 shards for 3 allocations"
  }
}

case "a job without a dataset is left alone" {
  call "prerun" {
    called    = []
    resources = { "shards/assignment" = null }
  }
}
