job "j" {
  group "g" {
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
      template {
        data = "x"
        destination = "local/../../x"
      }
    }
  }
}
