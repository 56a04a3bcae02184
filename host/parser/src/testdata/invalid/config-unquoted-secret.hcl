hook "a" {
  config = { token = hunter2 }
}
