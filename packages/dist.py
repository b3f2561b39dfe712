"""Builds the wheel, the source distribution and the C SDK. `cargo xtask dist` runs this."""

import shutil
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from build import ProjectBuilder

ROOT = Path(__file__).resolve().parent.parent


def owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    return member


def build_sdk(wheel: Path, folder: Path) -> Path:
    """The SDK is the wheel's lib/ and include/, so the two always hold the same build."""
    _, version, _, _, platform = wheel.stem.split("-")
    name = f"maar-sdk-{version}-{platform}"
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(wheel) as source:
        for member in source.infolist():
            is_native = member.filename.startswith(("maar/lib/", "maar/include/"))
            if is_native and not member.filename.endswith("libmaar_python.so"):
                Path(source.extract(member, scratch)).chmod(member.external_attr >> 16 & 0o777)
        sdk = Path(scratch, "maar")
        (sdk / "bin").mkdir()
        (sdk / "bin/maar").symlink_to("../lib/maar")
        shutil.copy(ROOT / "LICENSE", sdk)
        with tarfile.open(folder / f"{name}.tar.gz", "w:gz", compresslevel=6) as archive:
            archive.add(sdk, name, filter=owned_by_root)
    return folder / f"{name}.tar.gz"


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "dist"
    builder = ProjectBuilder(ROOT)
    sdist, wheel = (Path(builder.build(kind, folder)) for kind in ("sdist", "wheel"))
    print(wheel, sdist, build_sdk(wheel, folder), sep="\n")


if __name__ == "__main__":
    main()
