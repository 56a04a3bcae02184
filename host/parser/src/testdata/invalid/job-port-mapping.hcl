job "j" {
  group "g" {
    network {
      port "db" { to = 6379 }
    }
    task "t" {
      driver = "docker"
      config {
        image = "redis"
        ports = ["db"]
      }
    }
  }
}
