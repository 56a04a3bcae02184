job "j" {
  task "t" {
    driver = "docker"
    config {
      image = "docker-archive:app.tar"
    }
  }
}
