"""Reading a YAML file that a person has edited."""

from pathlib import Path
from typing import Any

import yaml

from ..errors import NeurofedError


class _UniqueKeys(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value} is set twice; keep one", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as stream:
            return yaml.load(stream, _UniqueKeys)
    # What looks like a date but is none gives a ValueError.
    except (yaml.YAMLError, ValueError) as error:
        raise NeurofedError(f"{path} is not valid YAML: {error}") from None
