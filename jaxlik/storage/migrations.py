"""Brings the content of an older file to the present format."""

from typing import Any


def upgraded(content: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2:
        content |= {"state": (), "latent": None}
        if recipe := content["recipe"]:
            recipe["family"] = (recipe["family"],)
        for design in content["designs"].values():
            design["absorbed"] = False
    return content
