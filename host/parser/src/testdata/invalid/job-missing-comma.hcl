job "j" {
  group "g" {
    task "t" {
      driver = "exec"
      config {
        command = "a"
        args = ["b" "c"]
      }
    }
  }
}
