locals {
  a = local.b
  b = local.a
}

job "j" {
  group "g" {
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
