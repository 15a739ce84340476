"""Users' text as a chart title."""

import re

_JAVASCRIPT_PROPERTY = re.compile(
    r"constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|__\w+__"
)


def escape_title(text: str) -> str:
    """`text`, padded if it names a property of every JavaScript object, which Vega fails to parse.

    Set it on the axis, legend or header. Vega-Lite copies a channel's own title into an expression unescaped.
    """
    return f"{text} " if _JAVASCRIPT_PROPERTY.fullmatch(text) else text
