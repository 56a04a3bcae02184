# Every block that has an effect.
variable "replicas" {
  type    = number
  default = 2

  validation {
    condition     = var.replicas > 0
    error_message = "Use at least one replica."
  }
}

locals {
  greeting = "grüß dich, ${local.who}"
  who      = upper("wörld")
}

job "shop" {
  namespace   = "team"
  datacenters = ["eu-*"]
  meta        = { "team.name" = "a" }

  constraint {
    attribute = attr.kernel.name
    value     = "linux"
  }

  reschedule {
    delay = "10s"
  }

  group "web" {
    count = var.replicas

    ephemeral_disk {
      migrate = true
    }

    restart {
      attempts = 5
      mode     = "delay"
    }

    network {
      port "http" {}
    }

    volume "data" {
      type            = "csi"
      source          = "db"
      per_alloc       = true
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"

      mount_options {
        mount_flags = ["password=hunter2"]
      }
    }

    task "setup" {
      driver = "exec"

      lifecycle {
        hook = "prestart"
      }

      config {
        command = "/bin/sh"
        args    = ["-c", "echo ${local.greeting} ${NOMAD_ALLOC_INDEX} $${SHELL_VAR:-1}", 8]
      }
    }

    task "server" {
      driver       = "docker"
      kill_signal  = "SIGQUIT"
      kill_timeout = "1m30s"

      restart {
        delay = "1s"
      }

      config {
        image   = "busybox:1"
        ports   = ["http"]
        volumes = ["local/www:/www:ro,rslave"]
        devices = [{ host_path = "/dev/fuse" }]

        mount {
          type   = "bind"
          source = "secrets"
          target = "run/keys/"
        }

        auth {
          username = "me"
          password = "hunter2"
        }
      }

      env {
        PORT = "${NOMAD_PORT_http}"
      }

      resources {
        memory     = 64
        memory_max = 128
      }

      volume_mount {
        volume      = "data"
        destination = "${NOMAD_ALLOC_DIR}/data"
      }

      template {
        destination = "${NOMAD_TASK_DIR}/www/index.html"
        perms       = "600"
        change_mode = "noop"
        data        = <<-EOT
          <h1>
            {{ env "PORT" }}
          </h1>
        EOT
      }
    }
  }

  task "plugin" {
    driver = "raw_exec"

    config {
      command = "plugin"
    }

    csi_plugin {
      id   = "disks-${node.datacenter}"
      type = "monolith"
    }
  }
}
