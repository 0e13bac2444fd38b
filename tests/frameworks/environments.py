"""A virtual environment for each framework, kept in the user's cache folder between runs."""

import subprocess
import sys

import platformdirs

from tests.support.hubs import ROOT

CACHE = platformdirs.user_cache_path("meshgate") / "interop"
US = f"--editable={ROOT}"  # where an example runs

PACKAGES = {
    "fasta2a": ["fasta2a[pydantic-ai]==2.1.1", "pydantic-ai-slim[openai]==2.85.0", "httpx", "uvicorn"],
    "fasta2a-0.6": ["fasta2a==0.6.0", "httpx", "uvicorn"],
    "a2a-sdk-0.2": ["a2a-sdk==0.2.8", "uvicorn"],
    "adk": ["google-adk[a2a,openai]==2.17.1", "a2a-sdk==1.4.1", "uvicorn", US],
    "strands": ["strands-agents[a2a,openai]==1.72.0"],
    "crewai": ["crewai[a2a]==1.15.44", "a2a-sdk[http-server]", "uvicorn"],
    "litellm": ["litellm[proxy]==1.108.22", "a2a-sdk==1.4.1"],
    "langgraph": ["langgraph==1.3.6", "langchain==1.7.1", "langchain-openai==1.8.11", US],
    "pydantic-ai": ["pydantic-ai-slim[openai]==2.85.0", US],
    "openai-agents": ["openai-agents==0.30.0", US],
}


def python_of(name):
    """Installs that environment if need be. uv does in seconds what takes pip many minutes."""
    uv, python, stamp = CACHE / "uv/bin/uv", CACHE / name / "bin/python", CACHE / name / "installed.txt"
    wanted = "\n".join(
        [sys.version, *PACKAGES[name], (ROOT / "pyproject.toml").read_text() * (US in PACKAGES[name])]
    )
    if not uv.exists():
        _run(sys.executable, "-m", "pip", "install", "--quiet", "--target", CACHE / "uv", "uv")
    if not (stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing {name} in {CACHE}", file=sys.stderr)
        _run(uv, "venv", "--quiet", "--clear", "--python", sys.executable, CACHE / name)
        _run(uv, "pip", "install", "--quiet", "--python", python, *PACKAGES[name])
        stamp.write_text(wanted)
    return python


def _run(*command):
    subprocess.run(command, check=True)
