variable "n" {
  default = 0
  validation {
    condition = var.n > 0
    error_message = "Use 1 or more."
  }
}

job "j" {
  group "g" {
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
