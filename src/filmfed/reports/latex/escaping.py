"""Any text as LaTeX that prints it, in ASCII, so that every engine compiles it with no package."""

import re
import unicodedata

from filmfed.reports.tables import printable

_COMMANDS = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    # After the \\ that ends a row, a bracket or a star would be taken for its argument.
    **{char: f"{{{char}}}" for char in "[]*`"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "\n": " ",
    "“": "``",
    "”": "''",
    "‘": "`",
    "’": "'",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "…": r"\ldots{}",
    "ß": r"\ss{}",
    "æ": r"\ae{}",
    "Æ": r"\AE{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
    "ε": r"$\varepsilon$",
    "δ": r"$\delta$",
    "μ": r"$\mu$",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "∞": r"$\infty$",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_LONG_WORD = re.compile(r"\S{20,}")
_BREAK = "\0"  # Printable text has none.


def escaped(text: str) -> str:
    """Returns LaTeX for the text. A letter that LaTeX's own fonts lack becomes, say, [U+6570]."""
    text = unicodedata.normalize("NFC", printable(text))
    breakable = _LONG_WORD.sub(
        lambda word: re.sub(r"(.{0,7}[_/,=]|.{8})", rf"\1{_BREAK}", word[0]), text
    )
    return re.sub("-(?=-)", "-{}", "".join(map(_character, breakable)))  # Else -- is one dash.


def _character(char: str) -> str:
    if char == _BREAK:
        return r"\allowbreak{}"
    if char in _COMMANDS or char.isascii():
        return _COMMANDS.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}\\allowbreak{{}}"
