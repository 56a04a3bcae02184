hook "volume" { grant { mounts = true } }
