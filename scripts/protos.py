"""Generates the gRPC stubs from protos/: `python scripts/protos.py [FOLDER]`."""

import sys
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).parents[1]


def generate(out: Path) -> None:
    for proto in sorted((ROOT / "protos").rglob("*.proto")):
        kinds = ["python", "pyi", *["grpc_python"] * ("\nservice " in proto.read_text())]
        if protoc.main(["protoc", f"-I{ROOT / 'protos'}", *(f"--{kind}_out={out}" for kind in kinds), str(proto)]):
            sys.exit(f"cannot compile {proto}")


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "services")
