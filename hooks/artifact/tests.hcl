hook "artifact" {}

job "example" {
  group "app" {
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
      artifact {
        source = "https://files.example/app.conf"
      }
    }
  }
}

case "a redirect is followed" {
  stub "http" {
    when    = { url = "https://files.example/*" }
    returns = { status = 302, headers = { location = "https://mirror.example/app.conf" } }
  }
  stub "http" {
    when    = { url = "https://mirror.example/app.conf" }
    returns = { body = "level = 3" }
  }
  call "prestart" {
    files = { "/local/app.conf" = "level = 3" }
  }
}

case "a server that is away is recoverable" {
  stub "http" { error = "connection refused" }
  call "prestart" {
    outcome = "recoverable"
    files   = { "/local/app.conf" = null }
  }
}
