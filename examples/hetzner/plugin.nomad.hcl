# Hetzner Cloud's CSI plugin. One process serves as its controller and as its node.
job "hetzner" {
  type = "system"

  group "plugin" {
    task "plugin" {
      driver = "docker"

      csi_plugin {
        id   = "hetzner"
        type = "monolith"
      }

      config {
        image = "hetznercloud/hcloud-csi-driver:v2.22.1"
        args  = ["-controller", "-node"]

        # It formats and mounts disks.
        privileged = true
        # It asks the server's metadata service where it runs.
        network_mode = "host"
      }

      template {
        destination = "secrets/token.env"
        env         = true
        data        = "{{ with nomadVar \"nomad/jobs/hetzner\" }}HCLOUD_TOKEN={{ .token | toJSON }}{{ end }}"
      }
    }
  }
}
