job "j" {
  group "g" {
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
      resouces {
        cpu = 1
      }
    }
  }
}
