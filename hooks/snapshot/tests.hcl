hook "snapshot" {
  grant { snapshots = true }
}

job "example" {
  group "app" {
    volume "data" {
      type            = "csi"
      source          = "db"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }
    snapshot { keep = 1 }
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
    }
  }
}

case "a new version waits for the old writer, snapshots once, and prunes" {
  node_resources = { "snapshot/default/example/app/db" = "\"an earlier version\"" }
  stub "storage.create-snapshot" { returns = "snap-2" }
  stub "storage.delete-snapshot" {}
  stub "storage.snapshots" {
    returns = [{ name = "example@v1", id = "snap-1" }, { name = "example@v2", id = "snap-2" }]
  }
  call "prerun" {
    stub "storage.users" { returns = [{ allocation = "5f0c1a7e-old", leaving = true }] }
    outcome = "retry"
    called  = []
  }
  call "prerun" {
    called = ["storage.create-snapshot", { function = "storage.delete-snapshot", name = "example@v1" }]
    events = ["has the snapshot snap-2", "no longer keeps"]
  }
  call "prerun" {
    called = []
  }
}
