job "j" {
  type = "bacth"
  group "g" {
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
