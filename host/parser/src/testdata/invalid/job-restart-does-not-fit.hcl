job "j" {
  group "g" {
    restart {
      attempts = 10
      interval = "1m"
    }
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
