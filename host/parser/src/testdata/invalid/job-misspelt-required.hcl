job "j" {
  group "g" {
    task "t" {
      driver = "exec"
      config {
        comand = "true"
      }
    }
  }
}
