job "stack" {
  group "web" {
    network {
      mode = "bridge"

      port "http" {
        to = 8000
      }
    }

    volume "starts" {
      type            = "csi"
      source          = "starts"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    service {
      name         = "web"
      provider     = "nomad"
      port         = "http"
      address_mode = "alloc"

      check {
        type         = "http"
        path         = "/"
        address_mode = "alloc"
        interval     = "2s"
        timeout      = "1s"
      }
    }

    # The artifact's server may still be starting.
    restart {
      attempts = 10
      delay    = "1s"
    }

    task "serve" {
      driver = "exec"

      artifact {
        source = "http://127.0.0.1:8079/style.css"

        options {
          checksum = "sha256:6f5345513450cc92ac96bd5f13a3f14aca4f9b311f98e0541c910f3dbcc2be3b"
        }
      }

      volume_mount {
        volume      = "starts"
        destination = "/data"
      }

      # Each request reads it anew, so the task need not be told of a change.
      template {
        destination = "local/greeting"
        data        = "{{ with nomadVar \"nomad/jobs/stack\" }}{{ .greeting }}{{ end }}"
        change_mode = "noop"
      }

      template {
        destination = "local/cgi-bin/index.cgi"
        perms       = "755"
        data        = <<-SCRIPT
          #!/bin/busybox sh
          printf 'Content-Type: text/html\r\n\r\n'
          echo "<link rel=stylesheet href=/style.css><h1>$(/bin/busybox cat /local/greeting)</h1>"
          echo "<p>The volume says that this service has started $(/bin/busybox wc -l < /data/starts) time(s)."
        SCRIPT
      }

      config {
        command = "/bin/busybox"
        args    = ["sh", "-ec", "echo >> /data/starts; exec /bin/busybox httpd -f -p $NOMAD_PORT_http -h /local"]
      }
    }
  }

  group "proxy" {
    network {
      mode = "bridge"

      port "http" {
        static = 8080
      }
    }

    task "proxy" {
      driver = "exec"

            # It runs for each connection, and passes that on to the service.
      template {
        destination = "local/forward"
        perms       = "755"
        change_mode = "noop"
        data        = <<-SCRIPT
          #!/bin/busybox sh
          {{ range nomadService "web" -}}
          exec /bin/busybox nc {{ .Address }} {{ .Port }}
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
