job "j" {
  group "g" {
    count = 1
    count = 2
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
