job "notes" {
  # Only nodes that have this hook.
  constraint {
    attribute = "${attr.driver.piton.hook.owner}"
    operator  = "is_set"
  }

  group "notes" {
    volume "notes" {
      type   = "host"
      source = "notes"
    }

    task "write" {
      driver      = "piton"
      user        = "1234:1234"
      kill_signal = "SIGTERM"

      volume_mount {
        volume      = "notes"
        destination = "/data"
      }

      config {
        command = "sh"
        args = ["-c", <<-SCRIPT
          trap 'echo SIGTERM came >> /data/notes; exit 0' TERM
          echo "started as $(id -u)" | tee -a /data/notes
          while true; do sleep 1 & wait; done
          SCRIPT
        ]
      }
    }
  }
}
