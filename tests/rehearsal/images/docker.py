"""Docker's command line, as far as the jobs use it, on buildah. Runs as a script."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

INSECURE = "--tls-verify=false"
LOGIN = Path(os.environ["DOCKER_LOGIN"])
"""The password for ECR."""
OTHER_LOGINS, PULLED = LOGIN.with_name("logins.json"), LOGIN.with_name("pulled.json")


def buildah(*arguments, **options):
    return subprocess.run(["buildah", *arguments], check=True, **options)


def address(image, pushing):
    """Of an ECR image in the loopback registry."""
    if image.startswith("127.0.0.1:"):
        return image
    asked = {"password": LOGIN.read_text(), "image": image, "pushing": pushing}
    request = urllib.request.Request(
        os.environ["AWS_ENDPOINT_URL"] + "/_docker",
        json.dumps(asked).encode(),
        {"Content-Type": "application/json"},
    )
    try:
        return (
            urllib.request.build_opener(urllib.request.ProxyHandler({}))
            .open(request)
            .read()
            .decode()
        )
    except urllib.error.HTTPError as error:
        sys.exit(f"error: {error.read().decode()}")


def login(user, _, host):
    if host.startswith("127.0.0.1:"):
        buildah("login", INSECURE, f"--authfile={OTHER_LOGINS}", user, "--password-stdin", host)
    else:
        LOGIN.write_text(sys.stdin.read())


def pull(image):
    logins = [f"--authfile={OTHER_LOGINS}"] if OTHER_LOGINS.exists() else []
    found = address(image, pushing=False)
    # By default, buildah asks no registry for a digest that it has under another name.
    buildah("pull", "--quiet", "--policy=always", INSECURE, *logins, found)
    PULLED.write_text(json.dumps({image: found}))


def local(image):
    """The name under which buildah keeps an image that was just pulled from ECR."""
    return json.loads(PULLED.read_text()).get(image, image) if PULLED.exists() else image


def configuration(image):
    inspected = buildah("inspect", "--type=image", local(image), capture_output=True).stdout
    return json.loads(inspected)["Docker"]["config"]


def build(*arguments):
    # Docker's way to ask for a Docker v2 image. Without it, the result is OCI.
    # CodeBuild's Docker takes oci-mediatypes=false for granted, and earlier releases rely on that.
    arguments = [argument.removesuffix(",oci-mediatypes=false") for argument in arguments]
    v2 = {"--provenance=false", "--sbom=false", "--output=type=docker"}
    kind = "docker" if v2 <= set(arguments) else "oci"
    rest = [argument for argument in arguments if argument not in v2]
    # As in Docker, a step whose instruction and inputs are unchanged is not run again.
    fresh = f"--no-cache={os.environ['DOCKER_NO_CACHE']}"
    buildah("build", f"--format={kind}", "--pull-never", "--layers", fresh, *rest)


def run(*arguments):
    options = [argument for argument in arguments if argument.startswith("--")]
    start = next(index for index, it in enumerate(arguments) if not it.startswith("--"))
    image, *command = arguments[start:]
    given = dict(option[2:].partition("=")[::2] for option in options)
    entry = [given["entrypoint"]] if "entrypoint" in given else configuration(image)["Entrypoint"]
    mounts = [f"--volume={given['volume']}"] if "volume" in given else []
    container = buildah(
        "from", "--pull-never", local(image), capture_output=True, text=True
    ).stdout.strip()
    try:
        buildah("run", *mounts, container, "--", *entry, *command)
    finally:
        buildah("rm", container, capture_output=True)


def main(verb, *arguments):
    match verb:
        case "inspect":
            assert arguments[0] == "--format={{json .Config}}"
            print(json.dumps(configuration(arguments[1])))
        case "push":
            buildah("push", "--quiet", INSECURE, *arguments, address(*arguments, pushing=True))
        case "tag":
            buildah("tag", *map(local, arguments))
        case _:
            {"build": build, "login": login, "pull": pull, "run": run}[verb](*arguments)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
