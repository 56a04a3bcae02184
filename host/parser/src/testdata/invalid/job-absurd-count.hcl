job "j" {
  group "g" {
    count = 1000000000
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
