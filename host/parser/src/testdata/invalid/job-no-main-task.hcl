job "j" {
  group "g" {
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
      lifecycle { hook = "poststop" }
    }
  }
}
