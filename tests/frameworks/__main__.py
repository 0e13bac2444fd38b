"""`make interop`: real frameworks against a real hub, on loopback. Arguments choose among the frameworks.

It prints a table, and fails if a trial goes wrong in any way but a known fault of the other side.
"""

import re
import sys
import tempfile
from pathlib import Path

from tests.frameworks.model import MockModel
from tests.frameworks.trials import Trials
from tests.support.hubs import RunningHub


def both_ways(program, path=""):
    return [lambda trials: trials.we_call(program, path), lambda trials: trials.it_calls(program)]


def example(file, name):
    return [lambda trials: trials.example(file, name)]


FRAMEWORKS = {
    "fasta2a": both_ways("fasta2a_2.py"),
    "fasta2a-0.6": both_ways("fasta2a_06.py"),
    "a2a-sdk-0.2": both_ways("sdk_02.py"),
    "adk": both_ways("google_adk.py") + example("with_adk.py", "adk_agent"),
    "strands": both_ways("strands_agents.py"),
    "crewai": both_ways("crew_ai.py"),
    "litellm": both_ways("lite_llm.py", "/a2a/greeter"),
    "langgraph": example("with_langgraph.py", "langgraph_agent"),
    "pydantic-ai": example("with_pydantic_ai.py", "pydantic_agent"),
    "openai-agents": example("with_openai_agents.py", "openai_agent"),
}

# The framework, the trial and what it gives (as patterns), and what the fault is.
THEIR_FAULTS = [
    ("fasta2a", "it calls", "KeyError: 'task'|", "it asks in 0.3, and reads only an answer shaped as in 1.0"),
    ("strands", "yields, streamed", "Hel\nlo, wor\nld.\n", "`str(result)` ends each chunk with a line break"),
]


def verdict(name, row):
    if row.got == row.wanted:
        return "works"
    for framework, trial, got, fault in THEIR_FAULTS:
        if framework == name and re.search(trial, row.trial) and re.fullmatch(got, str(row.got), re.DOTALL):
            return f"their fault: {fault}"
    return f"FAILED: got {row.got!r:.400}"


def results(name, hub, model):
    trials = Trials(name, hub, model)
    for run in FRAMEWORKS[name]:
        try:
            for row in run(trials):
                yield row.trial, verdict(name, row)
        except Exception as error:
            print(trials.log.read_text(errors="replace")[-3000:], file=sys.stderr)
            yield "the rest", f"FAILED: {error!r:.400}"


def main(names):
    if unknown := set(names) - set(FRAMEWORKS):
        return f"There is no framework {', '.join(unknown)}. There are: {', '.join(FRAMEWORKS)}."
    failures = 0
    print("| framework | trial | result |\n| --- | --- | --- |")
    agents = Path(__file__).with_name("agents.py")
    with tempfile.TemporaryDirectory() as folder, RunningHub(folder, agents) as hub, MockModel() as model:
        for name in names or FRAMEWORKS:
            for trial, result in results(name, hub, model):
                print(f"| {name} | {trial} | {result} |", flush=True)
                failures += result.startswith("FAILED")
    return f"{failures} trials failed." if failures else 0


sys.exit(main(sys.argv[1:]))
