hook "a" {
  memory = 64
}
