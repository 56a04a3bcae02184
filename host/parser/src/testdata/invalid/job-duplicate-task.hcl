job "j" {
  group "g" {
    task "t" {
      driver = "exec"
      config { command = "a" }
    }
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
