"""Tells each task which region it runs in."""

from dataclasses import dataclass

from piton import Task, config, task_env


@dataclass
class Config:
    region: str


def prestart(task: Task) -> None:
    task_env.set("REGION", config(Config).region)
