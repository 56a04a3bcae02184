hook "scratch" {
  source = "hook.wasm"
  grant {
    patch_job      = ["group.*.volume.scratch-*", "group.*.task.*.volume_mount"]
    create_volumes = ["local"]
  }
}

job "build" {
  task "make" {
    driver = "exec"
    config { command = "/bin/true" }
    scratch { destination = "/scratch" }
  }
}

case "the volume is added to the job, and owed before it is made" {
  call "mutate" {
    documents = { "job.group.make.task.make.volume_mount.0.destination" = "/scratch" }
  }
  call "prerun" {
    outcome = "retry"
    error   = "plugin local"
    debts   = ["scratch-0"]
  }
  call "settle" { debts = [] }
}
