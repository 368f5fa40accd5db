"""Reproduce a figure, keep the outcome, and report it."""

import dataclasses
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from jaxcap.compiling.programs import Threads, awaited
from jaxcap.core.checks import choice, whole_number
from jaxcap.core.precision import float_dtype, target
from jaxcap.core.random import as_seed
from jaxcap.figures import coombes, flake, flake_measured
from jaxcap.figures.figure import SIGMAS, Arrays, Claim, Settings
from jaxcap.results import files

if TYPE_CHECKING:
    import matplotlib.figure


FIGURES = flake.FIGURES | coombes.FIGURES | flake_measured.FIGURES
FORMATS = ("png", "pdf", "svg")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Reproduction:
    """One figure of a paper.

    Attributes:
        name: such as "coombes-2".
        arrays: all that is drawn. Simulated measures have shape (rule, alpha, trial).
        claims: the paper's statements, each with a `statement`, the `value` and `error` measured
            from these arrays, and a `verdict`: "holds", "fails" or "unclear".
        settings: the seed, trials, n and dtype.

    >>> {claim.verdict for claim in jaxcap.reproduce("flake-2").claims}
    {'holds'}
    """

    name: str
    arrays: Arrays
    claims: list[Claim]
    settings: dict[str, Any]

    _KIND: ClassVar[str] = "reproduction"

    def plot(self) -> "matplotlib.figure.Figure":
        """Draw it in a new pyplot figure."""
        from matplotlib import pyplot

        return self._draw(pyplot.figure)

    def save(self, folder: files.PathLike, *, format: str = "png") -> None:
        """Write NAME.npz, which `jaxcap.load` opens, and the picture as png, pdf or svg."""
        from matplotlib.figure import Figure

        choice("format", format, dict.fromkeys(FORMATS))
        folder = writable_folder(folder)
        files.check_own(folder / f"{self.name}.npz", self._KIND)
        files.write(folder / f"{self.name}.npz", self._KIND, dataclasses.asdict(self))
        with files.replacing(folder / f"{self.name}.{format}") as file:
            self._draw(Figure).savefig(file, format=format, dpi=150)

    def _draw(self, new_figure: Any) -> "matplotlib.figure.Figure":
        definition = FIGURES[self.name]
        width, height = definition.size
        # Fixed margins, in inches: a layout engine would draw everything twice.
        figure = new_figure(figsize=definition.size)
        edges = 0.75 / width, 0.55 / height, 1 - 0.15 / width, 1 - 0.3 / height
        figure.subplots_adjust(*edges, wspace=0.22, hspace=0.3)
        definition.draw(figure, self.arrays)
        return figure

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> "Reproduction":
        return cls(claims=[Claim(**claim) for claim in content.pop("claims")], **content)

    def __repr__(self) -> str:
        return "\n  ".join([f"{self.name}: {FIGURES[self.name].title}", *map(repr, self.claims)])


def reproduce(
    name: str, *, seed: int = 0, trials: int = 100, n: int = 100, dtype: Any = None
) -> Reproduction:
    """Compute one figure of the papers, and check the paper's claims against it.

    Flake's three figures are formulas, which use none of the options.

    Args:
        name: such as "coombes-2"; `jaxcap list` gives them all.
        seed, dtype: as in `sweep`.
        trials, n: by default Coombes and Campbell's. "flake-measured" takes twice `trials`
            labellings, at each of its own dimensions.

    Returns:
        A `Reproduction`, with the `arrays`, the `claims`, `plot` and `save`.

    >>> jaxcap.reproduce("flake-3").claims[1]
    [holds] Eq. 7 gives 6 times eq. 8 at d = 4, p = 60 (their ratio: 6.115; needs 5.5 to 6.5)
    """
    return next(reproduce_each([name], seed, trials, n, dtype))


def reproduce_all(
    *, seed: int = 0, trials: int = 100, n: int = 100, dtype: Any = None
) -> dict[str, Reproduction]:
    """`reproduce` for every figure. Figures that share a sweep run it once.

    Args:
        seed, trials, n, dtype: as in `reproduce`.

    Returns:
        Each `Reproduction`, by name.

    >>> jaxcap.reproduce_all(trials=4)["coombes-2"].arrays["training_error"].shape
    (2, 40, 4)
    """
    return {each.name: each for each in reproduce_each(FIGURES, seed, trials, n, dtype)}


def reproduce_each(
    names: Iterable[str], seed: int, trials: int, n: int, dtype: Any
) -> Iterator[Reproduction]:
    """Check the arguments now, and compute each figure when it is asked for."""
    chosen = {name: choice("figure", name, FIGURES) for name in names}
    seed = as_seed(seed)
    recorded: dict[str, Any] = {
        "seed": seed,
        "trials": whole_number("trials", trials),
        "n": whole_number("n", n, least=5),
        "dtype": float_dtype(dtype).name,
    }
    settings = Settings(**recorded)

    def each() -> Iterator[Reproduction]:
        is_alone = not target().spans_hosts
        # A compilation uses one core, so later figures compile while earlier ones are at work.
        with Threads(1) as compiler:
            jobs = dict.fromkeys(figure.compile_ahead for figure in chosen.values())
            # Not across hosts, whose calls must come in one order.
            ahead = {job: compiler.submit(job, settings) for job in jobs if job and is_alone}
            for name, figure in chosen.items():
                if figure.compile_ahead in ahead:
                    awaited(ahead[figure.compile_ahead])
                arrays = figure.compute(settings)
                yield Reproduction(name, arrays, figure.check(arrays), dict(recorded))

    return each()


def writable_folder(folder: files.PathLike) -> Path:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        files.check_writable(Path(folder) / "report.md")
    except OSError as error:
        raise type(error)(
            error.errno, f"cannot write to the folder {folder}: {error.strerror}"
        ) from error
    return Path(folder)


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
