"""YAML 1.2, within limits. An error gives the line but never quotes it, since it may hold a password."""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.reader import ReaderError

MAX_VALUES = 1_000_000  # with every alias expanded; or one a byte, if that is more
MAX_DEPTH = 32


class NotYaml(ValueError):
    pass


class _Constructor(SafeConstructor):
    """Leaves a date as text, as YAML 1.2 does."""

    yaml_constructors = SafeConstructor.yaml_constructors | {
        "tag:yaml.org,2002:timestamp": SafeConstructor.construct_yaml_str
    }


def parse(source: bytes | str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.max_depth = _Constructor, MAX_DEPTH
    try:
        if (root := yaml.compose(source)) is None:
            return None
        _measure(root, 1, max(MAX_VALUES, len(source)), {})
        _refuse_repeats(root, "", {})
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line, problem = (error.problem_mark or error.context_mark).line + 1, error.problem or error.context
        if "'\\t'" in problem:
            problem = "YAML is indented with spaces, not tabs"
        raise NotYaml(f"line {line}: {re.sub(r'(?s) with value .*|, see .*', '', problem)}") from None
    except ReaderError as error:
        raise NotYaml(f"it is not UTF-8 text (at character {error.position:,}); save it as UTF-8") from None
    except NotYaml:
        raise
    except (YAMLError, ValueError, TypeError, AssertionError, KeyError):
        raise NotYaml("it holds a value that YAML cannot read") from None


def _children(node: Node) -> Iterator[Node]:
    if isinstance(node, MappingNode):
        yield from (part for pair in node.value for part in pair)
    elif isinstance(node, SequenceNode):
        yield from node.value


def _measure(node: Node, depth: int, most: int, known: dict[tuple[int, int], int]) -> int:
    """Aliases let a few lines stand for a billion values, or for a list that holds itself."""
    if depth > MAX_DEPTH:
        raise NotYaml(f"line {node.start_mark.line + 1}: values may nest at most {MAX_DEPTH} deep")
    if (id(node), depth) not in known:
        known[id(node), depth] = 1 + sum(_measure(child, depth + 1, most, known) for child in _children(node))
    if known[id(node), depth] > most:
        raise NotYaml(f"line {node.start_mark.line + 1}: its aliases expand to more than {most:,} values")
    return known[id(node), depth]


def _refuse_repeats(node: Node, prefix: str, lines: dict[str, int]) -> None:
    """`a.b: 1` and `a: {b: 2}` are the same key too."""
    here: dict[str, int] = {}
    for key, value in node.value if isinstance(node, MappingNode) else ():
        name, line = f"{prefix}{key.value}", key.start_mark.line + 1
        inner = isinstance(value, MappingNode)
        if first := here.get(name) or (not inner and lines.get(name)):
            raise NotYaml(f"line {line}: duplicate key {name}, first given on line {first}")
        here[name] = line
        if inner:
            _refuse_repeats(value, f"{name}.", lines)
        else:
            lines[name] = line
