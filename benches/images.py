"""What a container costs beside `exec`, with images from a registry on loopback."""

import gzip
import hashlib
import json
import os
import shutil
import statistics
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jobs
from agents import Piton
from alone import volumes_with_a_bell
from compare import time_to_ring
from system import IDLE
from tables import Table

OCI = "application/vnd.oci.image"
STARTS = 20


class Registry:
    """Serves files by the last part of a request's path: a digest or a tag."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                # A client may first ask for `/v2/`, to learn whether this is a registry.
                file = folder / (self.path.rsplit("/", 1)[1] or os.devnull)
                self.send_response(200)
                self.send_header("Content-Type", f"{OCI}.manifest.v1+json")
                self.send_header("Content-Length", str(file.stat().st_size))
                self.end_headers()
                with file.open("rb") as content:
                    shutil.copyfileobj(content, self.wfile)

            def log_message(self, format: str, *args: object) -> None:
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def keep(self, file: Path, media_type: str) -> dict[str, object]:
        descriptor = {"mediaType": media_type, "digest": digest(file), "size": file.stat().st_size}
        file.rename(self.folder / str(descriptor["digest"]))
        return descriptor

    def add(self, tag: str, filler_mib: int) -> str:
        """An image of one gzip layer, with busybox and this much random data."""
        filler, layer, config = (self.folder / name for name in ("filler", "layer", "config"))
        with filler.open("wb") as file:
            file.writelines(os.urandom(1 << 20) for _ in range(filler_mib))
        with tarfile.open(layer, "w") as archive:
            archive.add(Path("/bin/busybox").resolve(), "bin/busybox")
            archive.add(filler, "filler")
        rootfs = {"type": "layers", "diff_ids": [digest(layer)]}
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
        config.write_text(
            json.dumps({"os": "linux", "architecture": architecture, "rootfs": rootfs})
        )
        with layer.open("rb") as plain, gzip.open(filler, "wb", compresslevel=0) as packed:
            shutil.copyfileobj(plain, packed)
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": self.keep(config, f"{OCI}.config.v1+json"),
            "layers": [self.keep(filler, f"{OCI}.layer.v1.tar+gzip")],
        }
        (self.folder / tag).write_text(json.dumps(manifest))
        return f"127.0.0.1:{self.server.server_port}/bench:{tag}"


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def status_mib(agent: Piton, field: str) -> float:
    lines = Path(f"/proc/{agent.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def images(agent: Piton) -> Table:
    bell, registry = volumes_with_a_bell(agent, 1), Registry(agent.folder / "registry")

    def start_ms(image: str) -> float:
        config = f"{jobs.HOST_NETWORK}\ninit = true" if image else ""
        job = jobs.job(
            "job", f"echo > /data/bell; {IDLE}", volume="data[0]", image=image, config=config
        )
        took = time_to_ring(agent, job, bell)
        agent.cli("job", "stop", "job")
        return took

    small, large = registry.add("small", 0), registry.add("large", 1024)
    start_ms(small)
    pairs = [(start_ms(""), start_ms(small)) for _ in range(STARTS)]
    plain, cached = (statistics.median(times) for times in zip(*pairs, strict=True))
    # This resets the peak.
    Path(f"/proc/{agent.process.pid}/clear_refs").write_text("5")
    before = status_mib(agent, "VmRSS")
    start_ms(large)
    added = status_mib(agent, "VmHWM") - before
    agent.stop("plugin")
    return [
        ["Figure", "Measured"],
        [
            "Start of a cached image, over `exec`'s",
            f"{cached:.1f} ms / {plain:.1f} ms = {cached / plain:.2f}",
        ],
        ["Peak memory added by pulling a 1 GiB layer", f"{added:.1f} MiB"],
    ]
