# What the hook says of itself. `piton hook build` writes this into the component.
name    = "region"
version = "0.1.0"
summary = "Tells each task which region it runs in"

# Advice for the operator, whose `grant` block alone gives rights.
wants { env = true }
