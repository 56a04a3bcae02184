job "j" {
  group "g" {
    volume "data" {
      source = "../x"
    }
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
