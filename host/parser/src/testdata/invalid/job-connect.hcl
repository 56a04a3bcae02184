job "j" {
  group "g" {
    service {
      connect {}
    }
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
