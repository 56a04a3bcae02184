# Two instances of a page that counts its visits in the database, and a proxy on port 8080.
variable "greeting" {
  default = "Hello"
}

job "web" {
  group "app" {
    count = 2
    # An instance leaves the service this long before it is stopped.
    shutdown_delay = "3s"

    update {
      max_parallel     = 1
      min_healthy_time = "3s"
      auto_revert      = true

      # The first instance that fails ends the update, with no second try.
      progress_deadline = "0s"
    }

    network {
      port "http" {}
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/health"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "serve" {
      driver = "exec"

      env {
        GREETING = var.greeting
      }

      # If the database moves to another port, the task is restarted with the new one.
      template {
        destination = "secrets/db.env"
        env         = true
        data        = <<-ENV
          PGUSER=app
          PGDATABASE=postgres
          {{ with nomadVar "nomad/jobs/web" }}PGPASSWORD={{ .password | toJSON }}{{ end }}
          {{ range nomadService "db" }}
          PGHOST={{ .Address }}
          PGPORT={{ .Port }}
          {{ end }}
        ENV
      }

      template {
        destination = "local/health"
        data        = "ok"
      }

      template {
        destination = "local/cgi-bin/index.cgi"
        perms       = "755"
        data        = <<-SCRIPT
          #!/bin/sh -e
          PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1):$PATH
          visit=$(psql -Atq -c 'create sequence if not exists visits' -c "select nextval('visits')")
          printf 'Content-Type: text/plain\r\n\r\n%s, visitor %s\n' "$GREETING" "$visit"
        SCRIPT
      }

      config {
        command = "/bin/busybox"
        args    = ["httpd", "-f", "-p", "${NOMAD_ADDR_http}", "-h", "/local"]
      }
    }
  }

  group "proxy" {
    network {
      port "http" {
        static = 8080
      }
    }

    task "proxy" {
      driver = "exec"

      # It runs for each connection, and passes that to the first instance that takes it.
      template {
        destination = "local/forward"
        perms       = "755"
        change_mode = "noop"
        data        = <<-SCRIPT
          #!/bin/sh
          {{ range nomadService "web" -}}
          /bin/busybox nc {{ .Address }} {{ .Port }} && exit
          {{ end -}}
        SCRIPT
      }

      config {
        command = "/bin/busybox"
        args    = ["nc", "-ll", "-p", "${NOMAD_PORT_http}", "-e", "/local/forward"]
      }
    }
  }
}
