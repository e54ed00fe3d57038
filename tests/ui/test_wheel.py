import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_page_script_style_and_lua_file(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
    needed = [
        path.relative_to(ROOT)
        for path in (ROOT / "allocator").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    ]
    assert {path.suffix for path in needed} >= {".html", ".js", ".css", ".svg", ".lua", ".py"}
    assert {path.as_posix() for path in needed} - packed == set()
