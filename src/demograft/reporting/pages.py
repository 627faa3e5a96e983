"""Filling the HTML templates. Everything that enters one is escaped."""

import base64
from collections.abc import Mapping
from typing import Any

import jinja2

from demograft.rollouts.success import percent


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:.1f}"


def render(template: str, images: Mapping[str, bytes], **values: Any) -> bytes:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("demograft.reporting"), autoescape=True)
    pages.filters["number"] = number
    pages.filters["percent"] = percent
    pages.filters["base64"] = encode = lambda content: base64.b64encode(content).decode()
    encoded = {name: encode(image) for name, image in images.items()}
    return pages.get_template(template).render(images=encoded, **values).encode()
