job "j" {
  constraint {
    attribute = "${attr.os.name}"
    regexp = "("
  }
  group "g" {
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
