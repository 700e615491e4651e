"""Reading XML, JSON, YAML and text files within their size limits."""

import json
from pathlib import Path
from typing import Any

import yaml
from lxml import etree

from ...utils.errors import UserError
from ...utils.limits import MAX_JSON_BYTES, MAX_YAML_BYTES, read_limited


def read_xml(path: Path, limit: int) -> Any:
    """Return the root element, with all tags in lower case and without namespaces. External entities are not loaded."""
    try:
        root = etree.fromstring(read_limited(path, limit), etree.XMLParser(remove_comments=True, remove_pis=True))
    except etree.XMLSyntaxError as error:
        raise UserError(f'{path}: not well-formed XML, or not in the encoding it declares ({error})') from None
    for element in root.iter():
        if '}' in (tag := element.tag) or not tag.islower():
            element.tag = tag.rpartition('}')[2].lower()
    return root


def read_root_tag(path: Path) -> str:
    """Return the name of the root element without reading the whole file, or '' if it has none."""
    try:
        with path.open('rb') as file:
            return next(etree.iterparse(file, ['start']))[1].tag
    except etree.XMLSyntaxError:
        return ''


def read_json(path: Path) -> Any:
    """Return a JSON file's value."""
    data = read_limited(path, MAX_JSON_BYTES)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UserError(f'{path}: not valid UTF-8 JSON ({error})') from None


def read_yaml(path: Path) -> Any:
    """Return a YAML file's value. It holds only strings, lists and dicts, so a class named ``no`` stays text."""
    try:
        return yaml.load(read_limited(path, MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f'{path}: not valid YAML ({" ".join(str(error).split())})') from None


def read_lines(path: Path, limit: int) -> list[str]:
    """Return a UTF-8 file's lines, stripped."""
    data = read_limited(path, limit)
    try:
        return [line.strip() for line in data.decode('utf-8-sig').splitlines()]
    except UnicodeDecodeError:
        raise UserError(f'{path}: not UTF-8 text; save it as UTF-8') from None
