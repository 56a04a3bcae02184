job "web" {
  task "app" {
    driver = "exec"
    config { command = "/bin/true", work_dir = "/local" }
  }
}
