"""Reports as single HTML files that need no network: layout, style, charts and number formats."""

from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from nnboost._pages import formats


def render(package: str, template: str, /, **values: Any) -> str:
    """Fill a template from the folder `templates` of `package`. All text is escaped.

    The template extends `page.html`, may import `layout.html`, and sees `formats` and `values`.
    """
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__name__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(values, formats=formats)
    return environment.get_template(template).render()
