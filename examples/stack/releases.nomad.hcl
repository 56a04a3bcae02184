# Serves the stack's artifact, so that the example needs no internet.
job "releases" {
  group "releases" {
    network {
      port "http" {
        static = 8079
      }
    }

    task "serve" {
      driver = "exec"

      template {
        destination = "local/style.css"
        data        = "body { font-family: sans-serif; margin: 3em }\n"
      }

      config {
        command = "/bin/busybox"
        args    = ["httpd", "-f", "-p", "127.0.0.1:${NOMAD_PORT_http}", "-h", "/local"]
      }
    }
  }
}
