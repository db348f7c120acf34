"""An accepted call beside each peer, in one process inside that peer's own environment.

The first run installs the peers under .venv-peers. No measurement may touch the network.
"""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
PEERS = {
    "rubricloop": ["rubricloop==0.2.0"],
    # Exactly this version: 0.10.1 was a compromised release.
    "guardrails": ["guardrails-ai==0.11.0"],
    "harness": ["pydantic-ai-harness==0.81.0"],
}
QUIET = {
    "OTEL_SDK_DISABLED": "true",
    "GUARDRAILS_RUN_SYNC": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def install(name, requirements):
    """Returns the folder of packages, which holds no bytecode and no pip."""
    folder = ROOT / ".venv-peers" / name
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-qq", "--disable-pip-version-check"]
        subprocess.run([*pip, "--no-compile", "--target", folder, *requirements], check=True)
    return folder


def megabytes(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    return sum(path.stat().st_size for path in files) / 1e6


if __name__ == "__main__":
    ours = install("rubricgate", [ROOT])
    print(f"rubricgate's base install: {megabytes(ours):.0f} MB", flush=True)
    for name, requirements in PEERS.items():
        folder = install(name, requirements)
        print(f"{requirements[0]}: {megabytes(folder):.0f} MB", flush=True)
        # guardrails reads its telemetry switch from the home folder.
        (folder / ".guardrailsrc").write_text(
            "enable_metrics=false\nuse_remote_inferencing=false\n"
        )
        path = os.pathsep.join(map(str, [folder, ROOT / "src", ours]))
        env = os.environ | QUIET | {"PYTHONPATH": path, "HOME": str(folder)}
        subprocess.run([sys.executable, "-S", HERE / "peer_calls.py", name], env=env, check=True)
