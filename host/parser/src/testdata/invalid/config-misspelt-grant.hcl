hook "a" {
  grant { volume = "write" }
}
