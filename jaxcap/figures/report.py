"""The claims of several figures, as a table for the terminal and as Markdown."""

import textwrap
from collections.abc import Sequence

from jaxcap.figures.claims import SIGMAS
from jaxcap.figures.reproduction import FIGURES, Reproduction

TITLE = "# The papers, reproduced by jaxcap"


def as_text(reproductions: Sequence[Reproduction]) -> str:
    lines = [f"  {'verdict':8} {'measured':20} {'needs':14} claim"]
    for each in reproductions:
        figure = FIGURES[each.name]
        lines += ["", f"{each.name}: {figure.title}"]
        for claim in each.claims:
            row = f"  {claim.verdict:8} {claim.measured:20} {claim.required:14} "
            text = f"{claim.statement} [{claim.quantity}]"
            lines += textwrap.wrap(text, 120, initial_indent=row, subsequent_indent=" " * len(row))
        lines += textwrap.wrap(figure.reading, 120, initial_indent="  * ", subsequent_indent="    ")
    return "\n".join(lines)


def as_markdown(reproductions: Sequence[Reproduction], picture_format: str) -> str:
    settings = ", ".join(f"{name} = {value}" for name, value in reproductions[0].settings.items())
    lines = [
        TITLE,
        "",
        f"Settings: {settings}.",
        "",
        "Each claim is read as a range for one quantity. It *holds* if the measured value is in "
        f"that range, *fails* if it is more than {SIGMAS} standard errors outside, and is "
        "*unclear* otherwise. Standard errors are over whole trials.",
    ]
    embed = "" if picture_format == "pdf" else "!"
    for each in reproductions:
        figure = FIGURES[each.name]
        lines += [
            *("", f"## {each.name}: {figure.title}"),
            *("", f"{embed}[{each.name}]({each.name}.{picture_format})"),
            *("", "| claim | quantity | needs | measured | verdict |", "|---|---|---|---|---|"),
            *(
                f"| {c.statement} | {c.quantity} | {c.required} | {c.measured} | **{c.verdict}** |"
                for c in each.claims
            ),
        ]
        if figure.reading:
            lines += ["", f"**Our reading.** {figure.reading}"]
    return "\n".join(lines) + "\n"
