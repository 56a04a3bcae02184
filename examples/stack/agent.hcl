hook "artifact" {
  add_grant {
    http = ["127.0.0.1:8079"]
  }
}
