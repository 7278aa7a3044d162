"""`make demo`: from labelled tickets to a certified decision over HTTP, and to templates."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

LOGITGATE = [sys.executable, "-m", "logitgate"]
DECISION = "triage"
CASES = "manifests/decisions/route-ticket.csv"
FOLDER = Path("build/demo")
"""Git ignores it. Its copy of the manifests takes the new decision, its head and its evidence."""
MANIFESTS = ["--manifests", str(FOLDER / "manifests")]
REPORT = FOLDER / f"{DECISION}.html"


def step(title: str) -> None:
    print(f"\n==> {title}", flush=True)


def learn(model: str) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    shutil.copytree("manifests", FOLDER / "manifests")
    command = [*LOGITGATE, "new", DECISION, str(FOLDER / CASES), "--max-error", "15%"]
    command += ["--question", "Which team should handle this ticket?", "--model", model]
    learned = subprocess.run([*command, "--report", str(REPORT), *MANIFESTS])
    if not REPORT.exists():  # A model that certifies nothing has a report too, and still serves.
        learned.check_returncode()


def decide_over_http(model: str) -> None:
    command = [*LOGITGATE, "serve", "--model", model, "--port", "0", *MANIFESTS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            if not (first_line := server.stdout.readline()):
                raise subprocess.CalledProcessError(server.wait(), command)
            ready = json.loads(first_line)
            step(f"Deciding over {ready['url']}/invocations, on {ready['model']['hardware']}")
            tickets = ["examples/tickets.jsonl", "--decision", DECISION, "--url", ready["url"]]
            subprocess.run([*LOGITGATE, "decide", *tickets], check=True)
        finally:
            server.terminate()


def synthesize() -> None:
    # Synthesis needs no credentials, so the CDK need not wait for an instance role to give some.
    environment = {**os.environ, "AWS_EC2_METADATA_DISABLED": "true"}
    synth = subprocess.run(
        ["npx", "cdk", "synth", "--quiet"], env=environment, capture_output=True, text=True
    )
    if synth.returncode:
        print(synth.stdout, synth.stderr, file=sys.stderr)
        synth.check_returncode()
    for assembly in sorted(Path("cdk.out").glob("assembly-*/manifest.json")):
        for artifact in json.loads(assembly.read_text())["artifacts"].values():
            if template := artifact["properties"].get("templateFile"):
                print(f"  {artifact['displayName']:<20} {assembly.parent / template}")


def main(model: str) -> None:
    step("Checking the manifests")
    subprocess.run([*LOGITGATE, "validate"], check=True)
    step(f"Fetching {model}")
    subprocess.run([*LOGITGATE, "fetch", model], check=True)
    step(f"Learning and certifying {DECISION} from example tickets, which are model-labelled")
    learn(model)
    step(f"Serving {model}")
    decide_over_http(model)
    step("Synthesizing every environment")
    synthesize()
    step("To see the certificate's report, open")
    print(f"  {REPORT.absolute().as_uri()}")
    step("To deploy dev, which bills by the hour until you destroy it")
    print("  npx cdk bootstrap    # once for each account and region")
    print("  npx cdk deploy 'dev/*'")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
