variable "count" {
  default = 5
}

job "work" {
  type = "batch"
  meta { team = "research" }

  group "work" {
    count = var.count

    volume "data" {
      type            = "csi"
      source          = "data"
      access_mode     = "multi-node-multi-writer"
      attachment_mode = "file-system"
    }

    task "step" {
      driver = "exec"
      config {
        command = "/bin/sh"
        args = ["-c", <<-EOF
          echo "began $(date +%s%N)"
          echo "has a key of $${#VOLUME_KEY} digits"
          echo "$NOMAD_ALLOC_ID" >>/data/done
          sleep "$((NOMAD_ALLOC_INDEX % 4)).$((NOMAD_ALLOC_INDEX % 10))"
          echo "ended $(date +%s%N)"
          echo "step $NOMAD_ALLOC_INDEX is done" >&2
        EOF
        ]
      }
      resources { memory = 16 }
      volume_mount {
        volume      = "data"
        destination = "/data"
      }
    }
  }
}
