hook "volume" {}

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
        volume      = "data"
        destination = "/data"
      }
    }
  }
}

case "a published volume is mounted" {
  resources = { "csi/mounts" = { data = { volume = "db", read_only = false, block_device = false } } }
  call "prestart" {
    mounts = { "/data" = "/volumes/data" }
  }
}

case "a volume that is not published fails the task" {
  call "prestart" {
    outcome = "failed"
    mounts  = {}
  }
}
