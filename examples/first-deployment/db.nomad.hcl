# Debian's PostgreSQL, with its data on the volume `db`.
job "db" {
  group "db" {
    network {
      port "sql" {}
    }

    volume "data" {
      type            = "csi"
      source          = "db"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    service {
      name     = "db"
      provider = "nomad"
      port     = "sql"

      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "postgres" {
      driver       = "exec"
      kill_timeout = "1m"

      volume_mount {
        volume      = "data"
        destination = "/data"
      }

      template {
        destination = "secrets/password"
        data        = "{{ with nomadVar \"nomad/jobs/db\" }}{{ .password }}{{ end }}"
        once        = true
      }

      config {
        command = "/bin/sh"
        args = ["-ec", <<-SCRIPT
          PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1):$PATH
          # The database gets its name only when it is whole, so a crash just repeats this.
          if [ ! -d /data/db ]; then
            rm -rf /data/new
            initdb --username=app --pwfile=/secrets/password --auth=scram-sha-256 /data/new
            mv /data/new /data/db
          fi
          exec postgres -D /data/db -h "$NOMAD_IP_sql" -p "$NOMAD_PORT_sql" -k /local
        SCRIPT
        ]
      }
    }
  }
}
