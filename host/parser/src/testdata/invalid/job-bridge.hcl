job "j" {
  group "g" {
    network { mode = "bridge" }
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
