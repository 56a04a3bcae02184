name    = "template"
version = "0.1.0"
summary = "Renders a task's template blocks"

# After the operator's hooks, so that a template can use what they wrote or set.
order = 1000

wants {
  files    = "write"
  env      = true
  override = true
}
