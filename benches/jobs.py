"""The job and volume files. Piton and Nomad get the same ones."""

import json
from pathlib import Path

ACCESS = 'access_mode = "single-node-writer"\nattachment_mode = "file-system"'

HOST_NETWORK = 'network_mode = "host"'


def job(
    name: str,
    script: str,
    *,
    kind: str = "service",
    count: int = 1,
    volume: str = "",
    image: str = "",
    config: str = "",
    in_group: str = "",
    in_task: str = "",
) -> str:
    """A shell script under raw_exec or, with a volume at /data, under exec or in an image."""
    driver = "docker" if image else "exec" if volume else "raw_exec"
    request = mount = ""
    if volume:
        per_alloc = json.dumps(count > 1)
        request = f'volume "data" {{\ntype = "csi"\nsource = "{volume}"\nper_alloc = {per_alloc}\n{ACCESS}\n}}'
        mount = 'volume_mount {\nvolume = "data"\ndestination = "/data"\n}'
    return f"""
job "{name}" {{
  type = "{kind}"
  group "group" {{
    count = {count}
    {request}
    {in_group}
    task "task" {{
      driver = "{driver}"
      config {{
        {f'image   = "{image}"' if image else ""}
        command = "/bin/busybox"
        args    = {json.dumps(["sh", "-c", script])}
        {config}
      }}
      resources {{
        cpu    = 10
        memory = 64
      }}
      {mount}
      {in_task}
    }}
  }}
}}
"""


def plugin(name: str, piton: Path, data_dir: Path) -> str:
    """`piton csi-local` as a plugin task. Nomad needs to be told where it keeps the mounts."""
    return f"""
job "{name}" {{
  type = "system"
  group "group" {{
    task "plugin" {{
      driver = "raw_exec"
      config {{
        command = "{piton}"
        args    = ["csi-local", "--root", "{data_dir.parent / name}"]
      }}
      csi_plugin {{
        id                     = "{name}"
        type                   = "monolith"
        stage_publish_base_dir = "{data_dir}/client/csi/monolith/{name}"
      }}
    }}
  }}
}}
"""


def volume(name: str, plugin_id: str) -> str:
    return f'type = "csi"\nid = "{name}"\nname = "{name}"\nplugin_id = "{plugin_id}"\ncapability {{\n{ACCESS}\n}}\n'
