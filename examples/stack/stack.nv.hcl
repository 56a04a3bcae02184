path = "nomad/jobs/stack"

items {
  greeting = "Hello from a variable"
}
