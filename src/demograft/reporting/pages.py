"""Filling the HTML templates. Everything that enters one is escaped."""

import base64
from collections.abc import Mapping
from typing import Any

import jinja2

from demograft.base.wording import counted, return_text
from demograft.rollouts.success import percent


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else return_text(value)


def render(template: str, images: Mapping[str, bytes], **values: Any) -> bytes:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("demograft.reporting"), autoescape=True)
    pages.filters |= {"number": number, "percent": percent, "counted": counted}
    pages.filters["base64"] = encode = lambda content: base64.b64encode(content).decode()
    encoded = {name: encode(image) for name, image in images.items()}
    return pages.get_template(template).render(images=encoded, **values).encode()
