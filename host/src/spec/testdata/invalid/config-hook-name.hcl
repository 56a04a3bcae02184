hook "My Hook" {}
