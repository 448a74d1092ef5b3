"""Rewrites the table at the end of docs/settings.md from the settings' declarations."""

import json
from pathlib import Path

from qflock.settings.schema import FIELDS

PAGE = Path(__file__).parents[1] / "docs/settings.md"
HEAD = "| Key | Base value | Meaning |\n|---|---|---|\n"


def main() -> None:
    rows = [
        f"| `{key}` | {'' if field.is_required() else f'`{json.dumps(field.default)}`'} | {field.description} |\n"
        for key, field in FIELDS.items()
    ]
    PAGE.write_text(PAGE.read_text().partition(HEAD)[0] + HEAD + "".join(rows))


if __name__ == "__main__":
    main()
