hook "a" {
  source = "oci://example.com/a:1"
}
