job "j" {
  type = "\u001b[2J"
  group "g" {
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
