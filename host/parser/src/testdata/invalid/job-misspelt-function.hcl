job "j" {
  group "g" {
    count = lenght([])
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
