# The CSI plugin that Piton starts by itself, as a job for Nomad.
variable "piton" {
  description = "The path of the piton binary"
}

variable "data_dir" {
  description = "Nomad's data directory"
}

job "csi-local" {
  type = "system"

  group "plugin" {
    task "plugin" {
      driver = "raw_exec"

      config {
        command = var.piton
        args    = ["csi-local", "--root", "${var.data_dir}/csi-local"]
      }

      # A raw_exec task sees the host's paths.
      csi_plugin {
        id                     = "local"
        type                   = "monolith"
        stage_publish_base_dir = "${var.data_dir}/client/csi/monolith/local"
      }
    }
  }
}
