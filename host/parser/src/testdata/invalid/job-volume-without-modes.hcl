job "j" {
  group "g" {
    volume "data" {
      type = "csi"
      source = "db"
    }
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
