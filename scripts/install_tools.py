"""Install one conda-forge package into a prefix of its own, for scripts/tools."""

import argparse
import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

RATTLER_VERSION = "0.30.0"
RATTLER_PYTHON = (3, 10)


def find_pip(scratch: Path) -> list[str]:
    """Return a command that runs pip, from a new venv if this Python has none."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if not (find_spec("venv") and find_spec("ensurepip")):
        raise RuntimeError("python3 has neither pip nor venv (Debian: python3-venv)")
    subprocess.run([sys.executable, "-m", "venv", scratch / "venv"], check=True)
    return [str(scratch / "venv/bin/python"), "-m", "pip"]


def provide_rattler(cache: Path) -> None:
    """Make py-rattler importable, fetching it from PyPI the first time."""
    if sys.version_info < RATTLER_PYTHON:
        raise RuntimeError("py-rattler needs Python 3.10 or later")
    target = cache / f"py-rattler-{RATTLER_VERSION}"
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            staged = Path(scratch, "packages")
            command = find_pip(Path(scratch))
            command += ["install", "--quiet", "--disable-pip-version-check"]
            command += ["--only-binary=:all:", f"--target={staged}"]
            command += [f"py-rattler=={RATTLER_VERSION}"]
            env = dict(os.environ)
            if "SSL_CERT_FILE" in env:  # pip may otherwise trust only its own roots.
                env.setdefault("PIP_CERT", env["SSL_CERT_FILE"])
            if subprocess.run(command, env=env, check=False).returncode:
                raise RuntimeError("pip could not install py-rattler")
            staged.rename(target)
    sys.path.insert(0, str(target))


async def install(package: str, prefix: Path) -> None:
    """Solve the package for this machine and link it into the prefix."""
    import rattler  # type: ignore[import-not-found, unused-ignore]

    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=prefix.parent / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    downloads = prefix.parent / "downloads"
    await rattler.install(
        records, prefix, cache_dir=downloads, show_progress=sys.stderr.isatty()
    )
    shutil.rmtree(downloads)


def ensure_installed(package: str, prefix: Path) -> None:
    """Install from scratch, unless a concurrent run has finished the job."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamp = prefix / ".installed"
        if stamp.exists() and stamp.read_text() == str(prefix):
            return
        print(f"Installing {package} from conda-forge", file=sys.stderr)
        provide_rattler(prefix.parent)
        if prefix.exists():
            stamp.unlink(missing_ok=True)
            shutil.rmtree(prefix)
        asyncio.run(install(package, prefix))
        stamp.write_text(str(prefix))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", help="a conda match spec, such as mongodb=8.3")
    parser.add_argument("prefix", type=Path, help="the directory to replace")
    args = parser.parse_args()
    try:
        ensure_installed(args.package, args.prefix)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:  # noqa: BLE001 (rattler's errors share no narrower base)
        sys.exit(f"scripts/tools: cannot install {args.package}: {error}")


if __name__ == "__main__":
    main()
