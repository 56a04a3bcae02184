variables {
  count = 1
}

job "j" {
  group "g" {
    count = var.cuont
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
