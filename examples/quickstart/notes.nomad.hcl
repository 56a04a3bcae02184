# Adds a line to a file on the volume, and prints the lines of every run so far.
job "notes" {
  type = "batch"

  group "notes" {
    volume "notes" {
      type            = "csi"
      source          = "notes"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    task "write" {
      driver = "exec"

      volume_mount {
        volume      = "notes"
        destination = "/data"
      }

      config {
        command = "/bin/sh"
        args = ["-ec", <<-SCRIPT
          echo "$(date -u '+%F %T') hello from allocation $NOMAD_SHORT_ALLOC_ID" >> /data/notes.txt
          echo "The volume remembers $(wc -l < /data/notes.txt) run(s):"
          cat /data/notes.txt
        SCRIPT
        ]
      }
    }
  }
}
