hook "template" {}

job "example" {
  group "app" {
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
      template {
        destination   = "local/app.conf"
        data          = "{{ with nomadVar \"nomad/jobs/example\" }}{{ .mode }}{{ end }}"
        change_mode   = "signal"
        change_signal = "SIGHUP"
        splay         = "0s"
      }
    }
  }
}

case "a template is rendered from a variable" {
  variables = { "nomad/jobs/example" = { mode = "fast" } }
  call "prestart" {
    files = { "/local/app.conf" = "fast" }
  }
}
