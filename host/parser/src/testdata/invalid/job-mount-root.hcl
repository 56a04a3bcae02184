job "j" {
  group "g" {
    volume "data" {
      type = "csi"
      source = "db"
      access_mode = "single-node-writer"
      attachment_mode = "file-system"
    }
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
      volume_mount {
        volume = "data"
        destination = "/"
      }
    }
  }
}
