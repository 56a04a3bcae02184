hook "volume-owner" {
  grant { volumes = "write" }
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
      user = "redis"
      volume_mount {
        volume      = "data"
        destination = "/data"
      }
    }
  }
}

stub "ownership.task-user" { returns = [104, 107] }

case "a user's name is resolved as the task's is, and a volume that it owns is left alone" {
  call "prestart" {
    stub "ownership.get" { returns = { uid = 0, gid = 0 } }
    stub "ownership.set-owner" {}
    called = [{ function = "ownership.set-owner", path = "/volumes/data", uid = 104, recursive = true }]
  }
  call "prestart" {
    stub "ownership.get" { returns = { uid = 104, gid = 107 } }
    called = []
  }
}
