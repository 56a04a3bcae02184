job "j" {
  group "g" {
    task "t" {
      driver = "raw-exec"
      config {
        command = "true"
      }
    }
  }
}
