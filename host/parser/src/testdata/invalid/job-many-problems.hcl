job "web" {
  multiregion {}
  priority = 500

  group "web" {
    network {
      port "http" { static = "eighty" }
    }

    task "server" {
      driver = "docker"
      user   = md5()

      config {
        image        = "nginx"
        ports        = ["http", "admin"]
        runtime      = "runsc"
        network_mode = "backend"
        ulimit       = { files = "1" }
      }

      kill_timout = "5s"
    }

    task "legacy" {
      driver = "java"
      config { jar_path = "a.jar" }
      resources { memory = 1 }
    }
  }
}
