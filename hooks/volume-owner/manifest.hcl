name    = "volume-owner"
version = "0.1.0"
summary = "Sets the owner and mode of a task's volumes"

# A large volume takes long to walk.
timeout = "10m"

wants { volumes = "write" }
