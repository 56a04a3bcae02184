"""Divides the shards of a job's dataset among its allocations.

The hook `catalog` names the dataset, and a server lists its shards. An allocation's share is the
resource `<hook>/assignment`, such as `{"shards": ["b", "e"], "total": 6}`.
"""

from dataclasses import dataclass
from urllib.parse import quote

import requests
from piton import Allocation, Failed, Retry, config, resources


@dataclass
class Config:
    url: str


def prerun(allocation: Allocation) -> None:
    dataset = (resources.get("catalog/entry") or {}).get("dataset")
    if dataset is None:
        return
    response = requests.get(f"{config(Config).url}/{quote(dataset, safe='')}", timeout=5)
    if response.status_code == 409:
        raise Retry(f"the dataset {dataset} is being split", seconds=10)
    response.raise_for_status()

    shards, count = sorted(response.json()["shards"]), allocation.group.count
    if len(shards) < count:
        raise Failed(f"{dataset} has {len(shards)} shards for {count} allocations; lower `count`")
    share = {"shards": shards[allocation.index :: count], "total": len(shards)}
    resources.put(resources.own_key("assignment"), share)
