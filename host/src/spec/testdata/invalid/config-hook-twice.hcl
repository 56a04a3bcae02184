hook "a" {}
hook "a" {}
