hook "csi-credentials" {
  grant { http = ["vault.example"] }
  config = { vault = { address = "https://vault.example" }, path = "csi/{plugin}", keys = ["key"] }
}

stub "call.secret" { returns = "s.token" }

case "the listed keys go with the call, which waits while Vault is down" {
  call "credentials" {
    stub "http" {
      when    = { url = "*/csi/ceph" }
      returns = { body = { data = { data = { key = "hunter2", other = "no" } } } }
    }
    plugin      = "ceph"
    credentials = { key = "hunter2" }
  }
  call "credentials" {
    stub "http" { returns = { status = 503 } }
    outcome = "retry"
  }
}
