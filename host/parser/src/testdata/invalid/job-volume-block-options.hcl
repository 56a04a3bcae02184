job "j" {
  group "g" {
    volume "data" {
      type = "csi"
      source = "db"
      access_mode = "single-node-writer"
      attachment_mode = "block-device"
      mount_options { mount_flags = ["hunter2"] }
    }
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
